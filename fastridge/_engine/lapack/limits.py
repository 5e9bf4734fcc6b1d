"""Limits of floating-point arithmetic."""

EPS = 2.0**-52
# Sums of squares below these may have lost terms to underflow.
TINY, TINY_FLOAT32 = 1e-280, 1e-25
# Products in float64 leave errors of up to some 50 roundings, and the promise is 1e-10.
TRUSTED_CONDITION = 2e4
# Enough for float32 data, and for an approximate kernel, where only the predictions matter and they
# lose half as many digits.
TRUSTED_CONDITION_FLOAT32 = TRUSTED_CONDITION**2
