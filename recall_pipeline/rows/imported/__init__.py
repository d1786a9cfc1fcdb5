"""Answers that a user already has, read from their file and joined to the rows."""
