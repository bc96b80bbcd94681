"""Agent definitions, and what each one's model is told."""
