"""The largest inputs that jsim accepts. docs/limits.md lists them."""

MAX_POOL_BYTES = 1 << 53
MAX_TOKENS = 1 << 27
"""The longest prompt, output or context that jsim accepts."""

MAX_REQUESTS = 10**8
MAX_SESSIONS = 50_000
MAX_REPLICAS = 1024
"""Of each kind: those that prefill, and those that decode."""
MAX_RUNS = 100_000
"""The rows of a sweep."""

MAX_LAYERS = 4096
MAX_DIMENSION = 1 << 24
"""Of a model, such as its hidden size."""

MAX_NESTING = 100
"""Of the lists and tables in a file."""

MAX_SPAN_S = 10 * 366 * 86400
"""The longest time from a trace's first arrival to its last."""
