"""Drafts the edits that several proposers suggest, from the text that `write/` gives."""
