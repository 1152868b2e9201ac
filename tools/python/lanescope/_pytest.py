"""The pytest plugin: a fixture that simulates Triton kernels, and fails its test on their errors."""

from collections.abc import Generator, Iterator

import pytest

from ._report import Report
from .triton import simulate

RUNS = pytest.StashKey[list[Report]]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "lanescope(target, **options): arguments of `simulate`, for `lanescope_runs`")


@pytest.fixture
def lanescope_runs(request: pytest.FixtureRequest) -> Iterator[list[Report]]:
    """Simulates the test's Triton kernels, and holds their reports. An error in any of them fails the test."""
    marker = request.node.get_closest_marker("lanescope")
    with simulate(*marker.args, **marker.kwargs) if marker else simulate() as runs:
        request.node.stash[RUNS] = runs
        yield runs


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A fixture's teardown could only make the test an error, not a failure."""
    try:
        return (yield)
    finally:
        if faulty := [str(report) for report in item.stash.get(RUNS, []) if not report.ok]:
            pytest.fail("\n\n".join(dict.fromkeys(faulty)), pytrace=False)
