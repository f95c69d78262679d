"""Chooses the lines that a cleared result leaves behind."""
