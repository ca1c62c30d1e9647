"""A whole job: reads Parquet, trains until a validation reaches the score, tests and saves the model.

PYTHON -m speed.peers.to_score dgl|pyg TABLES MODEL SCORE
"""

import sys
import tempfile

import torch

from speed.peers.arrays import read_tables
from speed.peers.inference import in_slices, logits_of
from speed.peers.models import model_of
from speed.peers.samplers import GRAPHS
from speed.peers.training import batches, node_losses, stepper
from speed.work import MOST_VALIDATIONS, STEPS_OF_A_VALIDATION, Work


def main(library, tables, name, score):
    torch.manual_seed(0)
    arrays = {key: torch.from_numpy(array) for key, array in read_tables(tables).items()}
    work, x, y = Work(name), arrays["x"], arrays["y"]
    graph = GRAPHS[library](arrays["indptr"], arrays["indices"], work.fanouts)
    model, seeds = model_of(work, x.shape[1], int(y.max()) + 1), arrays["train"].nonzero()[:, 0]
    step = stepper(model, node_losses(model, graph, x, y, batches(seeds, work.batch)))
    for _ in range(MOST_VALIDATIONS):
        for _ in range(STEPS_OF_A_VALIDATION):
            step()
        is_right = logits_of(model, graph, x, in_slices).argmax(1) == y
        val, test = (float(is_right[arrays[split]].float().mean()) for split in ("val", "test"))
        if val >= float(score):
            with tempfile.TemporaryFile() as file:
                torch.save(model.state_dict(), file)
            return print(test, val)
    sys.exit(f"{library} reached {val:.3f}. Lower --score.")


if __name__ == "__main__":
    main(*sys.argv[1:])
