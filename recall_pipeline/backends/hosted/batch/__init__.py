"""The OpenAI-style Batch API."""
