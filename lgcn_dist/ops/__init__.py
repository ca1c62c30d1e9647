"""Compiled kernels. `jit`, `random` and `rows` do not import torch, so that samplers stay light."""
