"""Requests to an OpenAI-compatible server, and its replies and errors."""
