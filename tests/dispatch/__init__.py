"""The choice of a backend, and its check."""
