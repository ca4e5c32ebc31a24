"""Windows: its calling convention, and whole jobs that must end as they do on Linux."""
