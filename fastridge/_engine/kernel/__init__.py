"""Kernel matrices and polynomial features."""
