"""Checks of the kernels that need nothing but the package."""
