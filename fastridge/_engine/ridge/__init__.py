"""Moments, small fits, held-out errors and the evidence."""
