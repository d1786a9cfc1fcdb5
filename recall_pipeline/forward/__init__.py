"""The forward test: open rows, the ledger, positions and the live record."""
