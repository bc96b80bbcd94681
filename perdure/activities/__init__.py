"""Model calls, tool calls and recording: all of a workflow's side effects."""
