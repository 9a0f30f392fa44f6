"""`python -m triton_ops` is the `phi-triton` command."""

import sys

from triton_ops.cli import main

if __name__ == "__main__":
    sys.exit(main())
