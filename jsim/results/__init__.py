"""What a run leaves: its summary, its tables, its files and its picture on a terminal."""
