"""A model inside another program's process."""
