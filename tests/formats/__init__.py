"""Checkpoints, tokenizers and the hub."""
