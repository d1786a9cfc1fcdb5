"""Measurements behind the pages in docs/evidence/. Run each as `python -m benchmarks.NAME`."""
