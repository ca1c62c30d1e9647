import pytest
import torch
from torch_geometric.nn import GCNConv, Sequential

from lgcn_dist.nn import GCN, LGCN, GCNLayer, LGCLConv


@pytest.fixture
def edge_index():
    """Directed, with self-loops, repeats and isolated nodes among 40."""
    torch.manual_seed(0)
    return torch.cat([torch.randint(35, (2, 200)), torch.tensor([[3, 3, 4], [3, 3, 4]])], 1)


def pyg_twin(layer):
    twin = GCNConv(*layer.linear.weight.shape)
    torch.nn.init.normal_(layer.bias)
    twin.load_state_dict({"lin.weight": layer.linear.weight.T, "bias": layer.bias})
    return twin


@pytest.mark.parametrize("channels", [(20, 5), (5, 20)], ids=["transform first", "aggregate first"])
def test_gcn_layer_equals_pyg(edge_index, channels):
    layer, x = GCNLayer(*channels), torch.randn(40, channels[0], requires_grad=True)
    twin = pyg_twin(layer)
    found, expected = layer(x, edge_index), twin(x, edge_index)
    torch.testing.assert_close(found, expected)
    grad = torch.randn_like(found)
    grad_x, grad_weight, grad_bias = torch.autograd.grad(expected, (x, twin.lin.weight, twin.bias), grad)
    found_gradients = torch.autograd.grad(found, (x, layer.linear.weight, layer.bias), grad)
    torch.testing.assert_close(found_gradients, (grad_x, grad_weight.T, grad_bias))


def test_gcn_equals_a_stack_of_pyg_layers(edge_index):
    model, x = GCN(6, 8, 3, num_layers=3).eval(), torch.randn(40, 6)
    *hidden, last = (pyg_twin(stage) for stage in model.stages if isinstance(stage, GCNLayer))
    expected = x
    for twin in hidden:
        expected = twin(expected, edge_index).relu()
    torch.testing.assert_close(model(x, edge_index), last(expected, edge_index))


def naive_lgcl(layer, x, edge_index):
    grids = []
    for node in range(len(x)):
        neighbors = x[edge_index[0, (edge_index[1] == node) & (edge_index[0] != node)]]
        padded = torch.cat([neighbors, x.new_zeros(max(0, layer.k - len(neighbors)), x.shape[1])])
        grids.append(torch.cat([x[node, None], padded.topk(layer.k, dim=0).values]))
    grid = torch.stack(grids).mT
    for conv in layer.convs:
        grid = torch.conv1d(grid, conv.weight.permute(2, 1, 0), conv.bias)
    return grid.squeeze(2)


@pytest.mark.parametrize(
    ("k", "num_convs", "sizes"), [(8, 2, [5, 5]), (3, 2, [3, 2]), (3, 1, [4]), (1, 2, [2, 1])]
)
def test_lgcl_equals_the_naive_version(edge_index, k, num_convs, sizes):
    layer, x = LGCLConv(6, 4, k, num_convs=num_convs), torch.randn(40, 6, requires_grad=True)
    assert [len(conv.weight) for conv in layer.convs] == sizes
    outputs = layer(x, edge_index), naive_lgcl(layer, x, edge_index)
    torch.testing.assert_close(*outputs)
    inputs = [x, *layer.parameters()]
    gradients = (torch.autograd.grad(out.square().sum(), inputs) for out in outputs)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_lgcn_is_an_embedding_then_concatenated_lgcls_then_a_linear_layer(edge_index):
    model, x = LGCN(6, 8, 3, num_layers=2, k=3, conv_channels=4).eval(), torch.randn(40, 6)
    _, embedding, first, second, _, classifier = model.stages
    hidden = x @ embedding.weight + embedding.bias
    for stage in (first, second):
        hidden = torch.cat([hidden, naive_lgcl(stage.conv, hidden, edge_index)], 1)
    torch.testing.assert_close(model(x, edge_index), hidden @ classifier.weight + classifier.bias)


@pytest.mark.parametrize("hops", [1, 2, 5])
def test_a_smoothed_embedding_equals_the_mean_of_dense_powers(edge_index, hops):
    model = LGCN(6, 8, 3, num_layers=1, k=3, embedding="smoothed", hops=hops).eval()
    x = torch.randn(40, 6, requires_grad=True)
    adjacency = torch.zeros(40, 40).index_put_(tuple(edge_index.flip(0)), torch.ones(()), accumulate=True)
    scale = adjacency.fill_diagonal_(1).sum(1).rsqrt()
    powers = [torch.matrix_power(scale[:, None] * adjacency * scale, hop) for hop in range(hops + 1)]
    hidden = torch.stack(powers).mean(0) @ x @ model.stages[1].weight
    hidden = torch.cat([hidden, naive_lgcl(model.stages[-3].conv, hidden, edge_index)], 1)
    outputs = model(x, edge_index), model.stages[-1](hidden)
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(out.square().sum(), [x, *model.parameters()]) for out in outputs)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_float64_passes_gradcheck(edge_index):
    model = LGCN(3, 4, 2, num_layers=1, k=3, embedding="gcn").double().eval()
    x = torch.randn(40, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: model(x, edge_index), x, fast_mode=True)


def test_an_lgcl_fits_in_a_pyg_sequential(edge_index):
    layer, x = LGCLConv(6, 4), torch.randn(40, 6)
    model = Sequential("x, edge_index", [(layer, "x, edge_index -> x"), torch.nn.ReLU()])
    assert torch.equal(model(x, edge_index), layer(x, edge_index).relu())


@pytest.mark.parametrize("edges", [[[0], [4]], [[-1], [0]]])
def test_edges_to_missing_rows_are_refused(edges):
    with pytest.raises(IndexError, match="outside the 4 rows"):
        LGCLConv(2, 2)(torch.ones(4, 2), torch.tensor(edges))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_equals_cpu(edge_index):
    model, x = LGCN(6, 8, 3, embedding="gcn").eval(), torch.randn(40, 6)
    expected = model(x, edge_index)
    torch.testing.assert_close(
        model.cuda()(x.cuda(), edge_index.cuda()).cpu(), expected, rtol=1e-4, atol=1e-4
    )
