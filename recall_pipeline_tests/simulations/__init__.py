"""Seeded trials with a known truth, which the tests and the benchmarks both run."""
