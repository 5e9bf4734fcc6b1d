"""The public calls. Each checks its arguments, plans, runs and wraps the result."""
