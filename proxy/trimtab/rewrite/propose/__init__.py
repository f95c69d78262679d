"""Proposers. Each looks at a view and suggests one change, and none imports another."""
