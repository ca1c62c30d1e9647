"""Statistics of a prepared graph: exact ones for `inspect`, and the sampled profile that a model keeps."""
