"""Dense factorisations and solves, in modules named after LAPACK's routines where one fits."""
