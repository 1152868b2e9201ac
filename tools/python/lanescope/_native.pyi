from ._launch import Arguments, Job, Tuning

VERSION: str
# The names of the command's options.
KEYWORDS: list[str]

class Error(Exception):
    """Input that cannot be run."""

class Session:
    """Runs with one set of options. Each gives its report as JSON and as text."""

    def __init__(self, keywords: list[tuple[str, str | None]]) -> None: ...
    def run_file(self, path: str) -> tuple[str, str]: ...
    def run_scenario(self, kind: str, settings: list[tuple[str, str]]) -> tuple[str, str]: ...
    def launch(self, job: Job, arguments: Arguments, triton: Tuning | None) -> tuple[str, str] | None:
        """None, with nothing written, if the kernel uses an address of the host's and `arguments` has none."""

    def unused_waivers(self) -> list[tuple[str, bool]]:
        """A message for each, and whether that is an error."""

def gpu(arch: str) -> tuple[int, int, float, float] | None:
    """Multiprocessors, a block's shared memory, MHz, and bytes from memory per cycle."""

def evaluate(expression: str, max_leaves: int) -> tuple[str, list[str]]:
    """What the layout calculator prints, and its warnings."""

def svg(expression: str, max_leaves: int) -> str: ...
def command(arguments: list[str]) -> int: ...
