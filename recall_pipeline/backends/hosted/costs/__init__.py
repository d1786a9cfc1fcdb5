"""The prices of tokens, and what requests cost."""
