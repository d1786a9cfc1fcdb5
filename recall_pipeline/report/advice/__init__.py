"""What to do about the result, and why."""
