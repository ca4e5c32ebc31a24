"""`python -m gpt2asm`."""

import sys

from gpt2asm._cli import main

if __name__ == "__main__":
    sys.exit(main())
