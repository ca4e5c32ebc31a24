"""Keeps transformers to its own layers. The package with its others is hidden by tests/kernels."""

import os
import sys

os.environ["USE_HUB_KERNELS"] = "0"
sys.modules["kernels"] = None
