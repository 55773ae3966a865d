"""A real server's benchmark beside its simulation, and a profile that is fitted to it."""
