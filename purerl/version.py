"""The release number, which stored files record."""

__version__ = "0.1.0"
