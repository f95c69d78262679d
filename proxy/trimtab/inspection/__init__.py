"""Inspects one request with no proxy running, and shows the result."""
