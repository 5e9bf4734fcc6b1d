"""Many small fits: the engine's passes over groups and windows, and what they leave."""
