from collections.abc import Callable, Mapping
from typing import Any

from ._launch import Arguments, Job, TritonSettings

VERSION: str
# Each option of the command, with the values that it accepts if those are a fixed list.
KEYWORDS: dict[str, list[str]]

class Error(Exception):
    """Input that cannot be run."""

class Reference:
    """Calls a user's function; see `tools/session/src/reference_server.py`."""

    results: Mapping[str, Any]
    error: Exception | None

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None: ...
    def answer(self, question: str) -> str: ...

class Session:
    """Runs with one set of options. Each gives its report, or the account of an `element`, as JSON and as text."""

    def __init__(self, keywords: list[tuple[str, str | None]]) -> None: ...
    def run_file(self, path: str, answer: Callable[[str], str] | None, element: str | None) -> tuple[str, str]: ...
    def run_scenario(self, kind: str, settings: list[tuple[str, str]], element: str | None) -> tuple[str, str]: ...
    def launch(
        self, job: Job, arguments: Arguments, triton: TritonSettings | None, answer: Callable[[str], str] | None
    ) -> tuple[str, str] | None:
        """Returns None and writes nothing if the kernel uses a host address that `arguments` has not mapped."""

    def why(self, job: Job, arguments: Arguments, fmad: bool | None, element: str) -> tuple[str, str]: ...
    def gpu(self) -> tuple[str, int, int, float, float]:
        """The architecture, the multiprocessors, a block's shared memory, the MHz, and the DRAM bytes per cycle."""

    def unused_waivers(self) -> list[tuple[str, bool]]:
        """A message for each unused waiver, and whether it is an error."""

def evaluate(sources: list[tuple[str, str]], expression: str, max_leaves: int) -> tuple[str, list[str]]:
    """What the layout calculator prints, and its warnings."""

def svg(sources: list[tuple[str, str]], expression: str, max_leaves: int) -> str: ...
def command(arguments: list[str]) -> int: ...
