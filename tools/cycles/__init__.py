"""Modelled ARM time: qemu counts the blocks that a pass runs, and llvm-mca prices each."""
