"""The ways in. Each only translates to the service."""
