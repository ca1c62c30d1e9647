"""BFS sub-graphs, each a pure function of the seed, the step and the rank."""
