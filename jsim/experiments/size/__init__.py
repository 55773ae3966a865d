"""The fewest replicas that meet latency targets, for each of several candidates."""
