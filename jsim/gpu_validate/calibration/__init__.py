"""Timing operators and whole passes."""
