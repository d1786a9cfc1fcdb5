"""The columns of a study's rows, read and checked."""
