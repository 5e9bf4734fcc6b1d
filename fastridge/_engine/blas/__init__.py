"""Dense products, on one register tile."""
