"""Installing and releasing."""
