"""What every other folder may use: errors, limits, argument checks, files, progress, Config and Weights."""
