"""What a run may spend at each provider, and what it has spent."""
