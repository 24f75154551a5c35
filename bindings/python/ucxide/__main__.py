"""The `ucxide` command, which is a program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the command and its children would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    program = str(Path(__file__).parent / "bin" / "ucxide")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
