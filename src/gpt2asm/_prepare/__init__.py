"""From a checkpoint to packed weights: recipes, calibration, layouts and packing."""
