"""Factorisations and iterative refinement."""
