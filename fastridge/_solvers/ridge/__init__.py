"""Ridge at one penalty, one method a file."""
