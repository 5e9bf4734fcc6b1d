"""One algorithm a file, in plain Python over the engine."""
