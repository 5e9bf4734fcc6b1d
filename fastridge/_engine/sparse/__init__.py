"""Sparse products and conjugate gradients."""
