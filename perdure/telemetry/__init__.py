"""Metrics and traces, made from what the store commits, so that replay repeats none."""
