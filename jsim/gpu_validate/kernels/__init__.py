"""What reads and writes the cache, in plain torch, Triton and flash-attn."""
