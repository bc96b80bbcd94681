"""What users and perdure's own suite test with."""
