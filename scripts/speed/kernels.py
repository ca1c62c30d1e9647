"""Each CPU kernel's rate, as a share of this machine's memory bandwidth or GEMM rate.

Sizes are those of a training step on 1,024 seeds. Bytes are the least that a kernel must read and write, so
one whose data stays in the cache can pass 100%. So can a convolution, whose operations are counted window by
window, of which Toom-Cook needs fewer.
"""

import numpy as np
import torch

from lgcn_dist.ops.conv import grid_conv
from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.dropout import dropout
from lgcn_dist.ops.matmul import affine
from lgcn_dist.ops.memory import reusing_freed_memory
from lgcn_dist.ops.rows import Pick, gather
from lgcn_dist.ops.select import select_k_largest
from lgcn_dist.ops.spmm import spmm
from speed.work import K, seconds_each

_SEEDS, _ROWS, _SOURCES, _NODES, _WIDTH = 1024, 16_000, 140_000, 1_000_000, 128
_BYTES, _FLOPS = "GB/s", "GFLOP/s"


def _csr(rows, degree, sources):
    return Csr(torch.arange(rows + 1) * degree, torch.randint(sources, (rows * degree,), dtype=torch.int32))


def _backward(out, *inputs):
    grad = torch.ones_like(out)
    return lambda: torch.autograd.grad(out, inputs, grad, retain_graph=True)


def _limits(seconds):
    """A copy far larger than the cache, and the quicker of torch's two matrix libraries."""
    large, a = torch.ones(2, 1 << 26), torch.randn(1024, 1024)
    products = [lambda: a @ a]
    if torch.backends.mkldnn.is_available():
        packed = a.to_mkldnn()
        products.append(lambda: torch.nn.functional.linear(packed, packed))
    return {
        _BYTES: large.nbytes / seconds_each(lambda: torch.neg(large[0], out=large[1]), seconds) / 1e9,
        _FLOPS: 2 * len(a) ** 3 / min(seconds_each(product, seconds) for product in products) / 1e9,
    }


def _kernels():
    """By name: the call, its bytes or operations, and the unit of its rate."""
    row, outer, inner = 4 * _WIDTH, _csr(_ROWS, 10, _SOURCES), _csr(_SEEDS, 15, _ROWS)
    x, hidden, grid, weight, bias = (
        torch.randn(*shape, _WIDTH, requires_grad=True)
        for shape in ([_SOURCES], [_ROWS], [_SEEDS, K + 1], [K // 2 + 1, _WIDTH], [])
    )
    ones, table = torch.ones(len(outer.indices)), np.ones((_NODES, _WIDTH), np.float32)
    ids, places = (
        np.random.randint(_NODES, size=_SOURCES, dtype=np.int32),
        np.arange(_SOURCES, dtype=np.int32),
    )
    selected = row * (len(inner.indices) + _SEEDS * (K + 2))
    convolved = 2 * _SEEDS * (K // 2 + 1) * weight.numel()

    def select():
        return select_k_largest(hidden, hidden[:_SEEDS], inner, K)

    return {
        "Matrix product": (lambda: affine(hidden, weight[0], bias), 2 * _ROWS * _WIDTH**2, _FLOPS),
        "Grid convolution": (lambda: grid_conv(grid, weight, bias), convolved, _FLOPS),
        "Grid convolution, backward": (
            _backward(grid_conv(grid, weight, bias), grid, weight),
            2 * convolved,
            _FLOPS,
        ),
        "Sparse product": (lambda: spmm(outer, ones, x), row * (len(ones) + _ROWS), _BYTES),
        "Sparse product, backward": (_backward(spmm(outer, ones, x), x), row * (len(ones) + _ROWS), _BYTES),
        "Selection": (select, selected, _BYTES),
        "Selection, backward": (_backward(select(), hidden), selected, _BYTES),
        "Dropout": (lambda: dropout(x, 0.5, True), 2 * x.nbytes, _BYTES),
        "Row gather, on one thread": (lambda: gather([Pick(table, ids, places)], ids), 2 * x.nbytes, _BYTES),
    }


def rates(seconds):
    with reusing_freed_memory():
        limits = _limits(seconds)
        return [
            {
                "kernel": name,
                "rate": amount / seconds_each(call, seconds) / 1e9,
                "unit": unit,
                "limit": limits[unit],
            }
            for name, (call, amount, unit) in _kernels().items()
        ]
