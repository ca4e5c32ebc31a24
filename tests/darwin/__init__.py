"""The macOS build, tested on Linux."""
