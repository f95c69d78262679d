"""Remembers what was sent, as the edits that made it, so that any worker of any release can send it again."""
