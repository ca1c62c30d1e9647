"""What an expert would write with DGL or PyG. Nothing here imports lgcn_dist."""
