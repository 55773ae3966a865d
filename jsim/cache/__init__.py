"""Page tables, reference counts and the prefix index: all of memory that the scheduler sees."""
