"""Stored policies, and the file handling that every stored format shares."""
