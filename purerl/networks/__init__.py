"""Networks. This is the only package that knows linen."""
