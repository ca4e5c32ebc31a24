"""Where the pickles of release 0.1.0 look for Config."""

from gpt2asm._base.weights import Config as Config
