"""The files of `gpt2asm score`: texts in, and their scores out."""
