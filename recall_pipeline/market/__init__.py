"""Labelled rows from market files: prices, returns and dated texts."""
