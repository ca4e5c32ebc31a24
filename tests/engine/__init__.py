"""The runtime, the engines that share it, and cursors."""
