"""What an edge is made of: its costs, its steadiness, its sources, its factors, and blends of models."""
