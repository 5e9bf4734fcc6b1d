"""What the public calls return."""
