"""The entry point of `python -m catsmooth`."""

import sys

from catsmooth.cli import main

if __name__ == "__main__":
    sys.exit(main())
