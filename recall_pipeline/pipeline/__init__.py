"""The steps of a study as plain functions, and how they are kept up to date. `graph.py` lists them in order."""
