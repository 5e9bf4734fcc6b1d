"""Compiling, vectors, memory layouts and threads."""
