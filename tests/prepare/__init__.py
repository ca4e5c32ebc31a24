"""Packing, calibration and the cache of packed weights."""
