"""The parts of benchmark_speed.py. `peers` and `work` run in the peers' environments too."""
