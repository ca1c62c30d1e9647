import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from lgcn_dist.ops import matmul, threads
from lgcn_dist.ops.conv import grid_conv
from lgcn_dist.ops.csr import Csr, new_tensor
from lgcn_dist.ops.dropout import dropout
from lgcn_dist.ops.edge_weights import edge_weights, edge_weights_plain
from lgcn_dist.ops.first_rows import with_first_rows
from lgcn_dist.ops.random import permute
from lgcn_dist.ops.self_loops import with_self_loops
from lgcn_dist.ops.spmm import spmm, spmm_plain, take_rows
from lgcn_dist.ops.stored_rows import StoredRows
from lgcn_dist.ops.threads import over_columns, over_tiles, sharing_cores, work_alone
from lgcn_dist.ops.toom_cook import ToomCookConv


def assert_same_with_gradients(found, expected, inputs):
    grad = torch.randn_like(expected)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(output, inputs, grad) for output in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("multiply", [spmm, spmm_plain])
@pytest.mark.parametrize("width", [1, 16, 31, 47, 64, 100, 130, 300])
def test_spmm_equals_the_dense_product(multiply, width, two_threads):
    torch.manual_seed(width)
    matrix = torch.randn(400, 300) * (torch.rand(400, 300) < torch.rand(400, 1) - 0.3)
    rows, columns = matrix.nonzero().T
    csr = Csr(torch.searchsorted(rows.contiguous(), torch.arange(401)), columns.int())
    x = torch.randn(300, width, requires_grad=True)
    assert_same_with_gradients(multiply(csr, matrix[rows, columns], x), matrix @ x, x)


@pytest.mark.parametrize("width", [1, 100, 130])
def test_rows_read_in_their_shards_give_the_bits_of_gathered_ones(width):
    random = np.random.default_rng(width)
    matrix, shift, scale = (
        random.standard_normal(shape, np.float32) for shape in ((90, width), width, width)
    )
    matrix[random.random(matrix.shape) < 0.1] = np.nan
    nodes = random.permutation(90)[:60].astype(np.int32)
    stored = StoredRows([part.copy() for part in np.split(matrix, [0, 20, 20, 70])], shift, scale, nodes)
    gathered = torch.from_numpy(np.nan_to_num((matrix[nodes] - shift) * scale))
    csr = Csr(
        torch.tensor([0, 0, 70, 71, 200]), torch.from_numpy(random.integers(60, size=200, dtype=np.int32))
    )
    weights = torch.from_numpy(random.random(200, np.float32))
    assert torch.equal(spmm(csr, weights, stored), spmm(csr, weights, gathered))
    assert torch.equal(take_rows(stored, 45), gathered[:45])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["our kernel", "torch"])
def test_a_self_loop_comes_first_in_its_row(dtype):
    csr = Csr(torch.tensor([0, 2, 2, 3]), torch.tensor([7, 8, 9], dtype=torch.int32))
    weights = torch.tensor([[1, 2, 3], [-1, -2, -3]], dtype=dtype)
    (indptr, indices), joined = with_self_loops(csr, weights[0], torch.tensor([4, 5, 6]).int(), weights[1])
    assert (indptr.tolist(), indices.tolist()) == ([0, 3, 4, 6], [4, 7, 8, 5, 6, 9])
    assert joined.tolist() == [-1, 1, 2, -2, -3, 3]


@pytest.mark.parametrize(("rows", "uses_them"), [(3, True), (3, False), (8, True), (0, True)])
def test_the_first_rows_add_their_gradient_as_a_slice_does(rows, uses_them):
    torch.manual_seed(0)
    x, picks = torch.randn(8, 5, requires_grad=True), torch.randint(8, (rows,))

    def layer(x_src, x_dst):
        return x_src[picks] * (x_dst if uses_them else 2)

    assert_same_with_gradients(layer(*with_first_rows(x, rows)), layer(x, x[:rows]), [x])


@pytest.mark.parametrize(("nodes", "rows", "size"), [(7, 9, 5), (7, 5, 5), (1, 4, 1), (7, 2, 1)])
@pytest.mark.parametrize("least_work", [1, 2**40], ids=["our kernel", "torch"])
def test_grid_conv_equals_conv1d(monkeypatch, least_work, nodes, rows, size):
    monkeypatch.setattr(matmul, "_LEAST_WORK", least_work)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((nodes, rows, 6), (size, 6, 4), (4,))]
    grid, weight, bias = inputs
    expected = torch.conv1d(grid.mT, weight.permute(2, 1, 0), bias).mT
    assert_same_with_gradients(grid_conv(*inputs), expected, inputs)


@pytest.mark.parametrize(
    ("nodes", "rows", "size", "channels"), [(300, 9, 5, 70), (1, 9, 4, 100), (0, 9, 5, 70), (40, 5, 3, 130)]
)
def test_toom_cook_equals_conv1d_in_double_precision(two_threads, nodes, rows, size, channels):
    torch.manual_seed(0)
    shapes = (nodes, rows, channels), (size, channels, channels + 1), (channels + 1,)
    grid, weight, bias = inputs = [(torch.randn(shape) + 1).requires_grad_() for shape in shapes]
    assert ToomCookConv.pays(grid, weight)
    exact = torch.conv1d(grid.double().mT, weight.double().permute(2, 1, 0), bias.double()).mT.float()
    grad = torch.randn_like(exact)
    results = [(out, *torch.autograd.grad(out, inputs, grad)) for out in (grid_conv(*inputs), exact)]
    for found, expected in zip(*results, strict=True):
        assert found.shape == expected.shape and (found - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize("shape", [(1, 1, 1), (50, 300, 7), (1001, 20, 40), (77, 129, 100), (4200, 3, 70)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_affine_equals_torch(monkeypatch, two_threads, shape, has_bias):
    monkeypatch.setattr(matmul, "_LEAST_WORK", 1)
    monkeypatch.setattr(matmul, "HAS_THE_REGISTERS", True)  # without them it is slow, and still right
    monkeypatch.setattr(threads, "_ELEMENTS_PER_THREAD", 1)
    torch.manual_seed(0)
    rows, inner, width = shape
    inputs = [
        (0.3 * torch.randn(size)).requires_grad_() for size in ((rows, inner), (inner, width), (width,))
    ]
    x, weight, bias = inputs
    found = matmul.affine(x, weight, bias if has_bias else None)
    assert "Affine" in found.grad_fn.name()
    assert_same_with_gradients(found, x @ weight + bias * has_bias, inputs[: 2 + has_bias])


@pytest.mark.parametrize("shared", [0, 1])
def test_a_sum_of_products_has_the_same_bits_on_any_threads(monkeypatch, two_threads, shared):
    monkeypatch.setattr(matmul, "HAS_THE_REGISTERS", True)
    torch.manual_seed(0)
    inputs = [
        (0.1 * torch.randn(size)).requires_grad_() for size in ((9000, 40), (40, 64), (9000, 5), (5, 64))
    ]
    terms, grad = [inputs[:2], inputs[2:]], torch.randn(9000, 64)
    assert_same_with_gradients(matmul.affine_sum(terms), sum(x @ weight for x, weight in terms), inputs)
    found = []
    for least in (1, 2**40):
        monkeypatch.setattr(threads, "_ELEMENTS_PER_THREAD", least)
        monkeypatch.setattr(threads, "_ELEMENTS_PER_SPARE", least)
        with sharing_cores(shared, lambda: True):
            found.append([out := matmul.affine_sum(terms), *torch.autograd.grad(out, inputs, grad)])
    assert all(map(torch.equal, *found))


@pytest.mark.parametrize("degrees", [None, torch.arange(9.0)])
def test_edge_weights_equal_the_plain_version(degrees):
    csr = Csr(torch.tensor([0, 3, 3, 4]), torch.tensor([8, 0, 8, 2], dtype=torch.int32))
    of_rows = torch.tensor([2.0, 5, 7])
    torch.testing.assert_close(edge_weights(csr, of_rows, degrees), edge_weights_plain(csr, of_rows, degrees))


def test_dropout_keeps_the_mean_and_masks_the_gradient_alike(two_threads):
    torch.manual_seed(0)
    x = torch.ones(40_000, 32, requires_grad=True)
    dropped = dropout(x, 0.75, training=True)
    dropped.sum().backward()
    assert dropped.unique().tolist() == [0, 4]
    assert torch.equal(x.grad, dropped)
    assert (dropped.mean(0) - 1).abs().max() < 0.04
    assert (torch.corrcoef(dropped.detach().T) - torch.eye(32)).abs().max() < 0.025


@pytest.mark.parametrize("training", [False, True])
def test_dropout_that_rectifies_equals_relu_and_then_dropout(training):
    x, outputs = torch.randn(50, 7, requires_grad=True), []
    for first, rectifies in ((x, True), (x.relu(), False)):
        torch.manual_seed(0)
        outputs.append(dropout(first, 0.4, training, rectifies))
    assert_same_with_gradients(*outputs, x)
    assert dropout(torch.full((9,), torch.nan), 0.4, training, True).isnan().all()


def test_dropout_follows_the_seed_and_is_new_on_each_call():
    x = torch.ones(10_000)
    torch.manual_seed(1)
    first, second = dropout(x, 0.5, True), dropout(x, 0.5, True)
    torch.manual_seed(1)
    assert torch.equal(dropout(x, 0.5, True), first)
    assert abs((first == second).float().mean() - 0.5) < 0.02
    assert dropout(x, 0.5, training=False) is x


@pytest.mark.parametrize("size", [1, 2, 17, 256, 1000])
def test_permute_is_a_permutation(size):
    assert sorted(permute(np.arange(size), size, 5)) == list(range(size))


def test_permute_puts_any_value_first_equally_often():
    firsts = [permute(np.arange(1), 5, key)[0] for key in range(5000)]
    assert np.abs(np.bincount(firsts) - 1000).max() < 110


def test_an_error_on_another_thread_is_raised(two_threads):
    def fail_on_the_second_half(start, stop):
        if start:
            raise MemoryError

    with pytest.raises(MemoryError):
        over_columns(fail_on_the_second_half, 64, 10**6)


def test_a_spare_thread_takes_ranges_and_torch_gets_its_threads_back(two_threads):
    both = threading.Barrier(2, timeout=60)
    with sharing_cores(1, lambda: True):
        assert torch.get_num_threads() == 1
        over_tiles(lambda start, stop: both.wait(), 2, 1, 10**9)
    assert torch.get_num_threads() == 2


def test_working_alone_leaves_other_threads_as_they_are(two_threads):
    with ThreadPoolExecutor(1, initializer=work_alone) as alone, ThreadPoolExecutor(1) as other:
        counts = [pool.submit(torch.get_num_threads).result() for pool in (alone, other)]
    assert [*counts, torch.get_num_threads()] == [1, 2, 2]


def test_a_large_buffer_is_reused_only_when_no_view_of_it_is_left():
    shape = (5 << 20,)
    first = new_tensor(shape)
    address, view = first.data_ptr(), first[7:].numpy()[3:]
    del first
    second = new_tensor(shape)
    assert second.data_ptr() != address
    del view
    assert new_tensor(shape).data_ptr() == address
    assert address % 64 == 0
