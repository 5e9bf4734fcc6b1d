"""Ridge at every penalty from one reduction: paths and cross-validation."""
