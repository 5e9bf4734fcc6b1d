"""Limits of floating-point arithmetic."""

EPS = 2.0**-52
# Sums of squares below these may have lost terms to underflow.
TINY, TINY_FLOAT32 = 1e-280, 1e-25
