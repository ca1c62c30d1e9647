"""A worker: its batches, its steps and layer-wise inference; and the models and checkpoints it makes."""
