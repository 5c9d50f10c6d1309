"""The host side: running, watching, saving and reporting experiments."""
