"""`python -m acid`."""

import sys

from acid.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
