"""Compaction on arrival: what a result or a tool looks like the first time that the model sees it."""
