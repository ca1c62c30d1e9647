"""A trained model as a plain module, which runs on a whole graph in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor, nn

from lgcn_dist.config import IdHash
from lgcn_dist.errors import InputError
from lgcn_dist.interop.preprocessor import Preprocessor
from lgcn_dist.jobs.id_hash import hashing_ids_like
from lgcn_dist.jobs.trained import open_trained
from lgcn_dist.nn.block import Block
from lgcn_dist.nn.linear_models import Blend
from lgcn_dist.storage.commits import StoredFile
from lgcn_dist.tables.ids import keys_of, read_ids
from lgcn_dist.tasks.link import DotProduct
from lgcn_dist.tasks.targets import TARGETS
from lgcn_dist.training.baselines import baseline_card
from lgcn_dist.training.encoder import features_of_degree
from lgcn_dist.training.networks import network_of
from lgcn_dist.training.node_embedding import first_vectors


class _LearnedVectors(nn.Module):
    """By id. A node that training never met gets the vector that it would have begun with."""

    def __init__(self, files: Sequence[StoredFile], hash_as: IdHash) -> None:
        super().__init__()
        self._hash_as = hash_as
        parts = [safetensors.numpy.load(file.location.read_bytes()) for file in files]
        keys, vectors = (np.concatenate([part[name] for part in parts]) for name in ("keys", "vectors"))
        order = np.argsort(keys)
        self._keys, self.vectors = keys[order], nn.Parameter(torch.from_numpy(vectors[order]))

    def forward(self, ids: Any) -> Tensor:
        column = pa.chunked_array([ids.cpu().numpy() if isinstance(ids, Tensor) else ids]).combine_chunks()
        keys = keys_of(read_ids(column, "ids"), self._hash_as)[:, 0].copy()
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        first_vectors(keys, fresh := np.empty((len(keys), self.vectors.shape[1]), np.float32))
        is_known = torch.from_numpy(self._keys[places] == keys).to(self.vectors.device)
        return torch.where(is_known[:, None], self.vectors[places], self.vectors.new_tensor(fresh))


def _require(name: str, values: Tensor | None, rows: int, width: int) -> Tensor:
    if values is not None and values.dim() == 1:
        values = values[:, None]
    if values is None or values.shape != (rows, width):
        found = "none" if values is None else tuple(values.shape)
        raise InputError(f"The model takes {name} of shape ({rows}, {width}), and got {found}.")
    return values


def _graph_sizes(batch: Tensor | None, x: Tensor) -> Tensor:
    if batch is None:
        return torch.tensor([len(x)], device=x.device)
    if len(batch) != len(x) or (batch.diff() < 0).any():
        raise InputError("batch must number each node's graph, in ascending order as PyG's loaders do.")
    return torch.bincount(batch)


class TrainedModel(nn.Module):
    """Takes raw features, and gives what `predict` is made from.

    That is logits in the order of `classes`, a quantity in the labels' units, or for links a vector for each
    node, which `score` takes.
    """

    def __init__(self, run: str) -> None:
        super().__init__()
        trained = open_trained(run)
        self._card = card = trained.model.card
        self._merges_repeats = trained.record.config.data.repeats == "merge"
        self.classes, self.task = card.classes, card.task
        self._target = TARGETS[card.target.kind](card.target, card.classes, []) if card.target else None
        self.node_inputs = Preprocessor(card.preprocessing)
        self.edge_inputs = Preprocessor(card.edge_preprocessing, of_edges=True)
        with torch.random.fork_rng([]):  # loading must not move the caller's random numbers
            self.network = network_of(card)
        weights = safetensors.torch.load(trained.model.weights.network)
        self.blend = Blend.take_from(weights)
        self.network.load_state_dict(weights)
        self.pairs: DotProduct | None = None
        if isinstance(self.network.head, DotProduct):
            self.pairs, self.network.head = self.network.head, nn.Identity()
        self.learned: _LearnedVectors | None = None
        if card.model.node_embedding:
            config, fingerprint = trained.record
            hash_as = hashing_ids_like(config.replace(output=run), config, fingerprint).data.hash_ids_as
            self.learned = _LearnedVectors(trained.model.weights.vectors, hash_as)
        self.eval()

    def features(self, table: Any) -> Tensor:
        """`x` for the rows of a pyarrow table or pandas frame that has the model's feature columns."""
        return self.node_inputs.matrix_of(table)

    def edge_features(self, table: Any) -> Tensor:
        """`edge_attr` for the rows of a table or frame that has the model's edge feature columns."""
        return self.edge_inputs.matrix_of(table, without_weight=self._card.weighted)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        ids: Any = None,
    ) -> Tensor:
        """Of the optional arguments, those that the model was not trained on are not read."""
        x = self.node_inputs(_require("x", x, len(x), self.node_inputs.in_channels))
        block = self._block(len(x), edge_index, edge_attr, edge_weight)
        of_degree = features_of_degree(block.dst_count)
        linear_input = of_degree if baseline_card(self._card).model.degree_features else x
        if self._card.model.degree_features:
            x = torch.cat([x, of_degree], 1)
        if self.learned:
            if ids is None or len(ids) != len(x):
                raise InputError("The model has a learned vector for each node. Give ids for the rows of x.")
            x = torch.cat([x, self.learned(ids)], 1)
        head_inputs = [_graph_sizes(batch, x)] if self.task == "graph" else []
        output = self.network(x, [block] * self.network.depth, *head_inputs)
        if self.blend:
            output = self.blend(output, self.blend.linear(linear_input, [block]))
        return self._target.corrected(output) if self._target else output

    def score(self, vectors: Tensor, pairs: Tensor) -> Tensor:
        """For task=link: the logit of each column of `pairs`, from the model's output."""
        if self.pairs is None:
            raise InputError(f"score is for task=link, and this model's task is {self.task}.")
        return self.pairs.of_pairs(vectors[pairs[0]], vectors[pairs[1]])

    def _block(self, nodes: int, edge_index: Tensor, attr: Tensor | None, weight: Tensor | None) -> Block:
        card, edges = self._card, edge_index.shape[-1]
        parts = [torch.empty(edges, 0, device=edge_index.device)]
        if width := self.edge_inputs.in_channels - card.weighted:
            parts.append(_require("edge_attr", attr, edges, width))
        if card.weighted:
            parts.append(_require("edge_weight", weight, edges, 1))
        values = torch.cat(parts, 1)
        if self._merges_repeats:
            Block.from_edge_index(edge_index, nodes)  # checks it before it is worked on
            if not card.directed:
                edge_index, values = torch.cat([edge_index, edge_index.flip(0)], 1), values.repeat(2, 1)
            keys, order = (edge_index[1].long() * nodes + edge_index[0]).sort(stable=True)
            firsts = order[keys.diff(prepend=keys[:1] - 1) != 0]
            edge_index, values = edge_index[:, firsts], values[firsts]
        weight = values[:, -1].float() if card.weighted else None
        takes_attr = card.model.takes_edge_features and values.shape[1]
        attr = self.edge_inputs(values) if takes_attr else None
        return Block.from_edge_index(edge_index, nodes, weight, attr)
