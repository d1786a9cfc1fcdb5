"""Score many prompts with a loaded network, computing each shared prefix once."""
