"""The `lanescope` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's own handler would wait for the command to return. It is absent if the parent ignores the signal.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(["lanescope", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
