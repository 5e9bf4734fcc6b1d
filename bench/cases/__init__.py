"""Each function takes data and returns a `Case`: our call, the peers, and a check."""
