"""Reads recorded requests: from files to JSON values, to requests, to runs."""
