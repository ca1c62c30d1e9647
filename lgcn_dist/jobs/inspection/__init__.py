"""The parts of `inspect`: what is wrong with a graph, what training needs, and the text that says so."""
