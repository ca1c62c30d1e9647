import numpy as np
import safetensors.numpy

import lgcn_dist
from lgcn_dist.config import load_config
from lgcn_dist.jobs.train import train
from lgcn_dist.training.checkpoints import SavedModel
from tests.graphs import last_checkpoint, make_tables, write_tables


def adagrad_sums(run):
    (file,) = last_checkpoint(run).weights.vectors
    return safetensors.numpy.load(file.location.read_bytes())["squares"]


def test_a_warm_start_begins_adagrads_sums_anew(tmp_path):
    """With weights that hardly move and no dropout, each step adds the same to the sums."""
    settings = write_tables(tmp_path, *make_tables(nodes=40, edges=100)) | {
        "model": {"name": "gcn", "node_embedding": 2, "dropout": 0, "input_dropout": 0, "node_dropout": 0},
        "train": {"steps": 1, "lr": 1e-9, "consistency": 0},
    }
    lgcn_dist.train(settings, output=tmp_path / "cold")
    weights = last_checkpoint(tmp_path / "cold").weights
    train(load_config(settings, {"output": tmp_path / "warm"}), lambda card: SavedModel(card, weights))
    assert adagrad_sums(tmp_path / "cold").any()
    np.testing.assert_allclose(adagrad_sums(tmp_path / "warm"), adagrad_sums(tmp_path / "cold"), rtol=1e-3)
