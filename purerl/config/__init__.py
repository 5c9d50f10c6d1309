"""Hyperparameters: each family's config, and the rules of their defaults."""
