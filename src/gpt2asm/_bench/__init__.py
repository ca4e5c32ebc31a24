"""The benchmark: engines take turns, beside the machine's own limits."""
