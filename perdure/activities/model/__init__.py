"""The model activity: briefs, prompts, compaction and the request itself."""
