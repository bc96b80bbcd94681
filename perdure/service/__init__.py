"""The operations that every surface offers, once."""
