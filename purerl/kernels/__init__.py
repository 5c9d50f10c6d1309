"""Fast paths. Each computes what a plain formula does, and is tested against it."""
