"""The questions about the rows, which of them a model is asked, and the table of its answers."""
