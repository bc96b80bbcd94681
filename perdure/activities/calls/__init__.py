"""The call activity: from a proposed call to its one result."""
