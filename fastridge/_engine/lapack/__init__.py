"""Dense factorisations and solves."""
