"""The kernels, the pool and whole passes, against the scalar C model and against float64."""
