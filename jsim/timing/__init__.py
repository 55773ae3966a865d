"""GPUs: how long a step takes, and how much memory is left for the KV cache."""
