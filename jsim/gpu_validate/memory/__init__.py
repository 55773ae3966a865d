"""From an allocator's addresses to a device's memory."""
