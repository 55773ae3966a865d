"""Requests as columns, and the files that they come from."""
