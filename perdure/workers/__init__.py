"""Worker assembly and the embedded Temporal server."""
