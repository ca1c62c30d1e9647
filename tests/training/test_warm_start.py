import numpy as np
import pyarrow as pa
import safetensors.torch
import torch

from lgcn_dist.config import load_config
from lgcn_dist.jobs.defaults import settle_defaults
from lgcn_dist.nn.block import Block
from lgcn_dist.training.checkpoints import SavedModel, Weights
from lgcn_dist.training.networks import network_of
from lgcn_dist.training.warm_start import warm_start
from tests.encoding import Encoding

ROWS = np.arange(600)


def day(folder, tags=5, unit=1, rows=ROWS):
    columns = {
        "amount": unit * np.exp(np.sin(rows) * 3),
        "joined": pa.array(rows.astype(np.int32) % 100, pa.date32()),
        "tags": [[f"tag {row % tags}", "all"] for row in rows],
        "more": [[f"tag {row % 3}"] for row in rows],
    }
    found = Encoding(folder, columns)
    config = load_config("model.name=gcn", "model.linear_path=false", "model.degree_features=false")
    found.card.model = settle_defaults(config, found.graph.manifest).model
    return found, columns


def outputs(model, x):
    network = network_of(model.card).eval()
    network.load_state_dict(safetensors.torch.load(model.weights.network))
    block = Block.from_edge_index(torch.empty(2, 0, dtype=torch.long), len(x))
    return network(torch.tensor(x), [block] * network.depth)


def test_new_tags_and_more_rows_change_no_output_and_other_units_start_cold(tmp_path):
    first, columns = day(tmp_path / "first")
    old = SavedModel(first.card, Weights(safetensors.torch.save(network_of(first.card).state_dict()), []))
    later, _ = day(tmp_path / "later", tags=8, rows=np.arange(900))
    warm = warm_start(old, later.card)
    assert warm.card.in_channels == old.card.in_channels + 3
    torch.testing.assert_close(
        outputs(warm, Encoding(tmp_path / "first", columns, like=warm).x), outputs(old, first.x)
    )
    assert warm_start(old, day(tmp_path / "cents", unit=100)[0].card) is None
