"""The reports' tables, as plain text."""
