"""The pytest plugin under `exec`: an error fails the test that has launched the kernel."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .server import support


def pytest_runtest_logstart(nodeid: str) -> None:
    support.lanescopeSetTest(nodeid.encode(errors="replace"))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if errors := support.lanescopeSetTest(None if call.when == "teardown" else item.nodeid.encode(errors="replace")):
        own_failure = f"\n\nThe test then failed by itself:\n{report.longreprtext}" if report.failed else ""
        report.outcome, report.longrepr = "failed", errors.decode(errors="replace").rstrip() + own_failure
        # An error is not the failure that `xfail` expects.
        vars(report).pop("wasxfail", None)
