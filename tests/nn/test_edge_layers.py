"""GAT's and MPNN's layers: the kernels against plain torch, and both against PyG."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch_geometric.nn import GATConv, GINConv, GINEConv

from lgcn_dist.nn import Block
from lgcn_dist.nn.gat import GATLayer
from lgcn_dist.nn.mpnn import MPNNLayer
from lgcn_dist.ops import matmul, threads
from lgcn_dist.ops.csr import Csr

NODES = 90
# The width, and the heads or the edges' features. Each number of heads compiles its own kernels.
CASES = [("gat", 4, 4), ("gat", 100, 4), ("gat", 51, 3), ("mpnn", 1, 1), ("mpnn", 100, 5), ("mpnn", 19, 0)]
each_layer = pytest.mark.parametrize(("name", "width", "count"), CASES)


def example(name, width, count):
    """Node 3 is a hub, edges repeat, and node 0 and the last ten hear from nobody."""
    torch.manual_seed(width)
    layer = (GATLayer if name == "gat" else MPNNLayer)(width, count)
    edges = torch.stack([torch.randint(NODES, (700,)), torch.randint(1, NODES - 10, (700,))])
    edges[1, :300] = 3
    attr = torch.randn(700, count) if name == "mpnn" and count else None
    return layer, torch.randn(NODES, width), Block.from_edge_index(edges, NODES, edge_attr=attr)


def with_gradients(module, x, *graph):
    x = x.clone().requires_grad_()
    out = module(x, *graph)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
    parameters = [value for _, value in sorted(module.named_parameters())]
    return [out, *torch.autograd.grad(out, [x, *parameters], grad)]


def assert_near(found, expected, share):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= share * (theirs.norm() + 1)


def in_float64(layer, x, block):
    attr = None if block.edge_attr is None else block.edge_attr.double()
    return copy.deepcopy(layer).double(), x.double(), replace(block, edge_attr=attr)


def rows_of(block, start, stop):
    first, last = block.csr.indptr[[start, stop]]
    csr = Csr(block.csr.indptr[start : stop + 1] - first, block.csr.indices[first:last])
    attr = None if block.edge_attr is None else block.edge_attr[first:last]
    return Block(csr, block.src_degree, block.dst_degree[start:stop], block.dst_count[start:stop], None, attr)


@each_layer
def test_outputs_and_gradients_equal_pygs(name, width, count):
    layer, x, block = example(name, width, count)
    if name == "gat":
        twin = GATConv(width, width // count, count)
        nn.init.normal_(layer.conv.bias)
    else:
        update = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        twin = GINEConv(update, edge_dim=count) if count else GINConv(update)
    twin.load_state_dict(twin.state_dict() | layer.conv.state_dict())  # GINE has a constant too
    plain, exact_x, exact_block = in_float64(layer, x, block)
    expected = with_gradients(twin.double(), exact_x, block.edge_index, exact_block.edge_attr)
    assert_near(with_gradients(plain, exact_x, exact_block), expected, 1e-12)
    assert_near(with_gradients(layer, x, block), expected, 1e-5)


@each_layer
@pytest.mark.parametrize("rows", [(0, 0), (0, 1), (0, 3), (2, 50)])
def test_any_rows_are_computed_from_sources_in_place(name, width, count, rows):
    whole = example(name, width, count)
    for layer, x, block in (whole, in_float64(*whole)):
        found = layer.propagate(x, x[slice(*rows)].clone(), rows_of(block, *rows))
        torch.testing.assert_close(found, layer(x, block)[slice(*rows)], rtol=1e-4, atol=1e-4)
        found.sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


@each_layer
def test_threads_change_no_bit(monkeypatch, name, width, count):
    monkeypatch.setattr(matmul, "_LEAST_WORK", 1)
    monkeypatch.setattr(matmul, "HAS_THE_REGISTERS", True)
    results = []
    for number in (1, 3):
        monkeypatch.setattr(threads, "_threads_for", lambda _, number=number: number)
        results.append(with_gradients(*example(name, width, count)))
    assert all(map(torch.equal, *results))


@each_layer
@pytest.mark.parametrize("compiled", [True, False], ids=["kernels", "plain"])
def test_bf16_is_near_float32(monkeypatch, name, width, count, compiled):
    layer, x, block = example(name, width, count)
    x = x.bfloat16()
    expected = with_gradients(layer, x.float(), block)
    for module in ("attention", "messages"):
        monkeypatch.setattr(f"lgcn_dist.ops.{module}.runs_compiled", lambda _: compiled)
    layer.forward = torch.autocast("cpu", torch.bfloat16)(layer.forward)
    assert_near(with_gradients(layer, x, block), expected, 0.1)


def test_attention_takes_scores_whose_powers_overflow():
    layer, x, block = example("gat", 8, 4)
    assert_near([layer(1e3 * x, block)], with_gradients(*in_float64(layer, 1e3 * x, block))[:1], 1e-4)


@pytest.mark.parametrize("count", [0, 2])
def test_a_sum_over_a_sample_has_the_scale_of_the_whole(count):
    layer, x = MPNNLayer(4, count), torch.cat([torch.randn(1, 4), torch.randn(1, 4).expand(6, 4)])
    edges, attr = torch.tensor([[1, 2, 3, 4, 5, 6], [0] * 6]), torch.ones(6, count)
    whole = Block.from_edge_index(edges, 7, edge_attr=attr)
    two = replace(Block.from_edge_index(edges[:, :2], 7, edge_attr=attr[:2]), dst_count=whole.dst_count)
    torch.testing.assert_close(layer(x, two), layer(x, whole))


def test_edge_features_may_be_learned():
    layer, x, block = example("mpnn", 8, 2)
    layer(x, replace(block, edge_attr=block.edge_attr.requires_grad_())).sum().backward()
    assert block.edge_attr.grad.any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each_layer
def test_cuda_equals_cpu(name, width, count):
    layer, x, block = example(name, width, count)
    expected = with_gradients(layer, x, block)
    attr = None if block.edge_attr is None else block.edge_attr.cuda()
    block = Block.from_edge_index(block.edge_index.cuda(), NODES, edge_attr=attr)
    assert_near([part.cpu() for part in with_gradients(layer.cuda(), x.cuda(), block)], expected, 1e-4)
