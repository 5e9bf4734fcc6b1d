"""Coordinate descent, active sets and duality gaps."""
