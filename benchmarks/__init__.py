"""Commands that measure purerl's speed and scores."""
