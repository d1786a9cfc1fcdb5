"""`audit --prices`: the trades that follow a user's dated signals."""
