"""Mobpacks: an agent, or a team of them, as one signed file."""
