"""The reply cache, which every backend shares."""
