"""Ranks a request's tools, and edits the list that is offered."""
