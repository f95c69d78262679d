"""Decides what the model reads, in pure functions. Start at `decide.py`."""
