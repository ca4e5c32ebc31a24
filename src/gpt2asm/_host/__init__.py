"""What the operating system and the processor offer, and the shared library that was built for them."""
