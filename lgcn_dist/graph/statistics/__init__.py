"""Exact statistics of a prepared graph. What they keep for each node is in scratch files, not in memory."""
