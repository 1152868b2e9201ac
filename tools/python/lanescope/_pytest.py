"""The pytest plugin: `--lanescope`, and a fixture that simulates Triton kernels and fails its test on their errors."""

import os
import shlex
import sys
from collections.abc import Generator, Iterator

import pytest

from ._report import Report
from .triton import simulate

RUNS = pytest.StashKey[list[Report]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lanescope")
    group.addoption("--lanescope", action="store_true", help="run under `lanescope exec`, with a simulated CUDA device")
    group.addoption("--lanescope-flags", default="", metavar="FLAGS", help="flags of `exec`, such as '--arch sm_80'")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts pytest anew under `exec`, before any `conftest.py` has imported PyTorch."""
    options = early_config.known_args_namespace
    if options.lanescope and "LANESCOPE_SOCKET" not in os.environ:
        if capture := early_config.pluginmanager.getplugin("capturemanager"):
            capture.stop_global_capturing()
        # `python -m pytest` has the current folder on its path, and the `pytest` command has not.
        start = "import sys, pytest; sys.path[0] = sys.argv.pop(1); sys.exit(pytest.main())"
        again = [sys.executable, "-c", start, sys.path[0], *early_config.invocation_params.args]
        os.execv(
            sys.executable,
            [sys.executable, "-m", "lanescope", "exec", *shlex.split(options.lanescope_flags), "--", *again],
        )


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
