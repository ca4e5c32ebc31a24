"""SME2: its kernels, the calling convention around them, and the choice of when to use them."""
