"""Replays runs through the fold, bills them, and reports the result."""
