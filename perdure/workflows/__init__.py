"""The conversation workflow and its small companions."""
