"""Configs from files, presets and the dialects of other tools."""
