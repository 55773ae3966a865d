"""Built-in workloads: seeded stand-ins for public data sets, drawn from their published statistics."""
