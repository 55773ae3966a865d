"""A decoder with a model's real shapes, whose whole cache is in the pool."""
