"""The web console: a static page that is a client of the HTTP API like any other."""
