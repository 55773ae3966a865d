"""Proving that a model gets the right logits out of an allocator's pages."""
