"""For an existing Temporal application: a worker plugin, and asking from a workflow."""
