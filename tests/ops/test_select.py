import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.select import select_k_largest, select_plain

both = pytest.mark.parametrize("select", [select_k_largest, select_plain])


def csr_of(rows):
    indptr = torch.tensor(np.cumsum([0, *map(len, rows)]))
    return Csr(indptr, torch.tensor([node for row in rows for node in row], dtype=torch.int32))


def naive(x_src, x_dst, rows, k):
    grids = []
    for own, row in zip(x_dst, rows, strict=True):
        stacked = torch.cat([x_src.new_zeros(max(0, k - len(row)), x_src.shape[1]), x_src[row]])
        grids.append(torch.cat([own[None], stacked.sort(dim=0, descending=True, stable=True).values[:k]]))
    return torch.stack(grids)


def assert_matches_naive(select, x, rows, k):
    x_src, x_dst = x.clone().requires_grad_(), torch.randn(len(rows), x.shape[1], requires_grad=True)
    found, expected = select(x_src, x_dst, csr_of(rows), k), naive(x_src, x_dst, rows, k)
    assert torch.equal(found, expected)
    grad = torch.randint(-8, 9, found.shape).float()  # whole numbers add up exactly in any order
    gradients = (torch.autograd.grad(grid, (x_src, x_dst), grad) for grid in (found, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


@both
@pytest.mark.parametrize(
    ("neighbors", "grid"),
    [
        ([(2, -4), (7, -1), (3, -9), (6, -2)], [(5, 1), (7, -1), (6, -2), (3, -4)]),
        ([(2, -4), (7, 8)], [(5, 1), (7, 8), (2, 0), (0, -4)]),
        ([], [(5, 1), (0, 0), (0, 0), (0, 0)]),
    ],
)
def test_worked_examples(select, neighbors, grid):
    x = torch.tensor([(5.0, 1.0), *neighbors])
    assert select(x, x[:1], csr_of([range(1, len(x))]), 3).tolist() == [list(map(list, grid))]


@both
def test_a_gradient_goes_to_the_neighbour_that_gave_the_value(select):
    x = torch.tensor([(5.0, 1), (2, -4), (7, -1), (3, -9), (6, -2)], requires_grad=True)
    select(x, x[:1], csr_of([[1, 2, 3, 4]]), 3).backward(torch.tensor([[(1.0, 2), (3, 4), (5, 6), (7, 8)]]))
    assert x.grad.tolist() == [[1, 2], [0, 8], [3, 4], [7, 0], [5, 6]]


@both
@given(
    rows=st.lists(st.lists(st.integers(0, 19), max_size=45), min_size=1, max_size=6),
    width=st.sampled_from([1, 3, 16, 17, 40]),
    k=st.sampled_from([1, 3, 8]),
    with_ties=st.booleans(),
)
def test_equals_the_naive_version(select, rows, width, k, with_ties):
    torch.manual_seed(width)
    x = torch.randn(20, width)
    assert_matches_naive(select, x.round() if with_ties else x, rows, k)


@both
def test_hubs_and_wide_rows_on_several_threads(select, two_threads):
    torch.manual_seed(0)
    rows = [torch.randint(500, (size,)).tolist() for size in [9000, 0, *[12] * 1500, 3000]]
    assert_matches_naive(select, torch.randn(500, 100), rows, 8)


@both
def test_no_rows(select):
    x = torch.randn(3, 5, requires_grad=True)
    grid = select(x, x[:0], csr_of([]), 3)
    grid.sum().backward()
    assert grid.shape == (0, 4, 5)
    assert not x.grad.any()
