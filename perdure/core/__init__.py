"""Types and pure decisions: no I/O, no Temporal, no vendor types."""
