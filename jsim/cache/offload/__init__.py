"""The offload tier: a second prefix cache, in host memory, by the rules of vLLM's connector (0.35.0).

Pages are copied to it as they are computed, and not when the GPU evicts them.
"""
