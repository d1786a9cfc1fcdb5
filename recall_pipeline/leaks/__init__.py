"""Hindsight in the prompts, found from the rows alone, with no model."""
