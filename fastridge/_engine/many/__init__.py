"""Many small fits: batches, groups, rolling windows, and single fits for compiled callers."""
