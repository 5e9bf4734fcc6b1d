"""Input checks, and the forms in which solvers receive data."""
