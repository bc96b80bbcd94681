"""Where bodies and events are kept: one set of SQL on SQLite or PostgreSQL."""
