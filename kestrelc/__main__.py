"""`python -m kestrelc`."""

import sys

from kestrelc.cli import main

if __name__ == "__main__":
    sys.exit(main())
