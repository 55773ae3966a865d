"""Models: which layers keep what, and the shape of their arithmetic."""
