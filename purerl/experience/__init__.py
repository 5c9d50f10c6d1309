"""Gathering, storing and batching transitions."""
