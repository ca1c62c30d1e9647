"""For Python users: tables in memory, PyG graphs and batches, and trained models as modules."""
