"""Whole processes of lanescope, and the best times of things that take turns."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from launches import Launch

# A side that has taken this many seconds in all is not run again.
MAX_SECONDS = 15


@dataclass
class Process:
    command: list[str]
    copies: int = 1
    # The peak memory of the last run, in bytes.
    peak: int = 0

    def __call__(self) -> None:
        quiet = subprocess.DEVNULL
        for process in [subprocess.Popen(self.command, stdout=quiet, stderr=quiet) for _ in range(self.copies)]:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            self.peak = 1024 * usage.ru_maxrss
            if process.returncode != 0:
                raise SystemExit(f"{' '.join(self.command)} ended with status {process.returncode}")


def repeated(side: Callable[[], object], count: int) -> Callable[[], object]:
    return lambda: [side() for _ in range(count)]


@dataclass
class Timer:
    program: Path
    runs: int

    def run(
        self,
        launch: Launch,
        checks: str = "none",
        threads: int = 1,
        flags: Sequence[str] = (),
        copies: int = 1,
    ) -> Process:
        arguments = ["run", str(launch.path), f"--checks={checks}", f"--threads={threads}", *flags]
        return Process([str(self.program), *arguments], copies)

    def client(self, launches: int, allocations: int, checks: str) -> Process:
        client = [sys.executable, str(Path(__file__).with_name("client.py")), str(launches), str(allocations)]
        return Process([str(self.program), "exec", f"--checks={checks}", "--threads=1", "--", *client])

    def best(self, *sides: Callable[[], object], runs: int | None = None) -> list[float]:
        times: list[list[float]] = [[] for _ in sides]
        for _ in range(runs or self.runs):
            for side, side_times in zip(sides, times, strict=True):
                if sum(side_times) < MAX_SECONDS:
                    start = time.perf_counter()
                    side()
                    side_times.append(time.perf_counter() - start)
        return [min(side_times) for side_times in times]
