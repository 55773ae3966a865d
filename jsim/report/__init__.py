"""Results in words: views for a terminal, tables for a paper, and the notes that go with both.

`phrases`, `provenance` and `notes` return plain text, which figures use too. The views build on `layout`, and
so on Rich.
"""
