"""What each release promised. These tests pass on that release, and on every later commit."""
