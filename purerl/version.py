"""The release number, which stored files record."""

__version__ = "0.2.0"
