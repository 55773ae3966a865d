"""Which replica serves a request.

    engines -> feed -> listeners: indexes, books, reports -> view -> router

A router sees the replicas only through its `ReplicaView`, so it knows no more than a real one does.
"""
