"""Stand-ins, made-up studies and other helpers that several tests share."""
