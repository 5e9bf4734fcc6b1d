"""Posteriors, and the evidence that chooses their scales."""
