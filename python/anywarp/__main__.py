"""The anywarp command."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = str(Path(__file__).with_name("anywarp"))
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
