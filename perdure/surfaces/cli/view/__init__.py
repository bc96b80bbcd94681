"""What events, messages and statuses look like. Nothing here does I/O."""
