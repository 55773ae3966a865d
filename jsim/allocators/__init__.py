"""Where the bytes lie. `base` is the contract; each allocator is a file."""
