"""The leaderboard: each model's score on its clean rows, and the comparisons between models."""
