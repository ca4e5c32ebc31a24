"""Apple's AMX: on the unit itself on a Mac, and through an instruction model on arm64 Linux."""
