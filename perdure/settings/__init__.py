"""Settings, and where a project keeps its state."""
