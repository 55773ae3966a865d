"""Who runs next, what time it is, and where the bytes were meanwhile."""
