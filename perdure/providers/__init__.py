"""One adapter for each model wire format."""
