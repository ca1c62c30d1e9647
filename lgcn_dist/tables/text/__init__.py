"""CSV, TSV and edge lists: their layout, their rows, and the types of their columns."""
