"""Every reader of what an older release stored."""
