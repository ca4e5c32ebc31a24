"""Where the pickles of release 0.1.0 look for its errors."""

from gpt2asm._base.errors import *  # noqa: F403
