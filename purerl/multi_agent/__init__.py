"""Wrappers that turn a method for one network into one for teams, or beside frozen agents."""
