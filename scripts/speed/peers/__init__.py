"""What an expert would write with DGL or PyG. Nothing here imports lgcn_dist."""

import torch  # noqa: F401 (before pyarrow's wheel loads a C++ library that is too old for conda's torch)
