"""Checks and timings for whichever GPU or TPU JAX finds."""
