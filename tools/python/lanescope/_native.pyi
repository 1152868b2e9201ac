VERSION: str

class Error(Exception):
    """Input that cannot be run."""

def run(job: str, flags: list[str], memory: list[bytes]) -> tuple[str, str, list[bytes]]:
    """The report as JSON and as text, and the memory afterwards. `tools/cli/src/host.rs` defines the job."""

def evaluate(expression: str, max_leaves: int) -> tuple[str, list[str]]:
    """What the layout calculator prints, and its warnings."""

def svg(expression: str, max_leaves: int) -> str: ...
def command(arguments: list[str]) -> int: ...
