"""Where the pickles of release 0.1.0 look for Word."""

from gpt2asm._scoring.words import Word as Word
