"""The built-in tools, and the `@tool` decorator for users' own."""
