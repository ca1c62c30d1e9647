"""A score for each pair of nodes: the dot product of their vectors. docs/tasks.md gives the protocol."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lgcn_dist.config import ModelConfig
from lgcn_dist.graph.manifest import TRAINING_EXAMPLES
from lgcn_dist.graph.reader import GraphReader, State
from lgcn_dist.ops.matmul import affine
from lgcn_dist.ops.random import permute
from lgcn_dist.ops.ranking import keep_best, ranks_among
from lgcn_dist.ops.rows import offsets_of
from lgcn_dist.ops.softplus import softplus
from lgcn_dist.tables.ids import pair_keys
from lgcn_dist.tables.predictions import Request, vectors
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.scores import HITS_AT, Tally, link_scores, require_finite
from lgcn_dist.tasks.task import NO_ROWS, Engine, Filter, Hidden, Seeds, Task, chunks

CANDIDATES = 1000  # that each scored pair is ranked among
_MOST_NEGATIVES = 256  # of a step; all its pairs share them
_PAIRS_AT_ONCE = 1 << 11
_TILE_ROWS, _TILE_COLUMNS = 1 << 10, 1 << 10  # a tile of scores stays in the cache
_FLOATS_OF_QUERIES = 1 << 23


class DotProduct(nn.Module):
    """In a directed graph a vector has two halves: the node as a source, and as a destination."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels, self.bias = channels, nn.Parameter(torch.zeros(1))

    def of_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return (src[:, : self.channels] * dst[:, -self.channels :]).sum(1) + self.bias.to(src.device)

    def of_all(self, src: Tensor, dst: Tensor) -> Tensor:
        biases = self.bias.to(src.device).repeat(len(dst))
        return affine(src[:, : self.channels], dst[:, -self.channels :].T, biases)

    def forward(self, x: Tensor, src: Tensor, dst: Tensor, negatives: Tensor) -> Tensor:
        """For each pair its own score, then that of its source with each negative."""
        sources, destinations, others = (x.index_select(0, places) for places in (src, dst, negatives))
        return torch.cat([self.of_pairs(sources, destinations)[:, None], self.of_all(sources, others)], 1)


class _Taken:
    """For some candidates, the sources that they are no new neighbour of: their own, and themselves."""

    def __init__(self, graph: GraphReader, candidates: np.ndarray) -> None:
        edges = graph.read_ragged("neighbors", candidates)
        sources = np.concatenate([edges.values, candidates])
        order = np.argsort(sources)
        self._sources = sources[order]
        self._columns = np.concatenate([edges.row_of_values(), np.arange(len(candidates))])[order]

    def of(self, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns in a matrix of `sources` by candidates."""
        starts, stops = (np.searchsorted(self._sources, sources, side) for side in ("left", "right"))
        rows = np.arange(len(sources)).repeat(stops - starts)
        return rows, self._columns[np.arange(len(rows)) + (starts - offsets_of(stops - starts)[:-1])[rows]]


class LinkTask(Task):
    examples = "pairs.train"
    _head: DotProduct

    @staticmethod
    def make_head(model: ModelConfig, outputs: int, directed: bool) -> tuple[int, nn.Module]:
        channels = int(model.hidden_channels)
        return channels * (1 + directed), DotProduct(channels)

    def seeds(self, examples: np.ndarray, key: int) -> Seeds:
        graph, directed = self._graph.seeing("train"), self._graph.manifest.directed
        pairs, taken = examples[:, :2].copy(), examples[:, 2:].copy().view(np.float32)
        if not directed:  # either end may be the source
            flips = np.random.default_rng(key).random(len(pairs)) < 0.5
            pairs[flips] = pairs[flips, ::-1]
        pool = int(graph.bounds_of(TRAINING_EXAMPLES)[-1])
        drawn = permute(np.arange(min(len(pairs), _MOST_NEGATIVES, pool)), pool, key).astype(np.int32)
        negatives = graph.read_array(TRAINING_EXAMPLES, drawn)
        is_negative = np.ones((len(pairs), len(negatives)), np.float32)
        is_negative[_Taken(graph, negatives).of(pairs[:, 0])] = 0

        nodes, places = np.unique(np.concatenate([*pairs.T, negatives]), return_inverse=True)
        src, dst, others = np.split(places, [len(pairs), 2 * len(pairs)])
        ends = (src, dst) if directed else (np.concatenate([src, dst]), np.concatenate([dst, src]))
        lost = np.zeros((len(nodes), 2), np.float32)
        np.add.at(lost, ends[1], np.tile(taken, (2 - directed, 1)))
        head_inputs = tuple(map(torch.from_numpy, (src, dst, others)))
        return Seeds(nodes, torch.from_numpy(is_negative), head_inputs, Hidden(*ends, lost))

    def loss_sum(self, output: Tensor, targets: Tensor) -> Tensor:
        """A pair's negatives together weigh as much as the pair."""
        of_negatives = (softplus(output[:, 1:]) * targets).sum(1) / targets.sum(1).clamp(min=1)
        return (softplus(-output[:, 0]) + of_negatives).sum()

    def keys(self, examples: np.ndarray) -> np.ndarray:
        src, dst = (self._graph.read_array("key", examples[:, end].copy())[:, 0] for end in (0, 1))
        return pair_keys(src + np.uint64(self._graph.manifest.directed), dst.copy())

    @cached_property
    def _first_nodes(self) -> np.ndarray:
        """Keys are uniform, so the nodes with the lowest are a uniform sample that no setting changes."""
        bounds = self._graph.manifest.bounds
        shards = (range(start, min(stop, start + 4 * CANDIDATES)) for start, stop in pairwise(bounds))
        nodes = np.concatenate([np.arange(own.start, own.stop, dtype=np.int32) for own in shards])
        return nodes[np.argsort(self._graph.read_array("key", nodes)[:, 0])[: 4 * CANDIDATES]]

    def _vectors(self, state: State, nodes: np.ndarray) -> Tensor:
        rows = self._graph.read_array(state, np.ascontiguousarray(nodes))
        require_finite(rows)
        return torch.from_numpy(rows)

    @torch.no_grad()
    def tallies(self, engine: Engine, split: str, fresh: Filter) -> Iterator[Tally]:
        graph, state, name = self._graph, engine.outputs("train"), f"pairs.{split}"
        is_visible = graph.read_array("split", self._first_nodes) <= SPLITS.index(split)
        candidates = self._first_nodes[is_visible][:CANDIDATES]
        taken = _Taken(graph.seeing("val" if split == "val" else "all"), candidates)
        others = self._vectors(state, candidates)
        for rows in (NO_ROWS, *chunks(engine.own_rows(name), _PAIRS_AT_ONCE)):
            pairs = graph.read_array(name, rows)
            pairs = pairs[fresh(self.keys(pairs))] if fresh else pairs
            sources = self._vectors(state, pairs[:, 0])
            own = self._head.of_pairs(sources, self._vectors(state, pairs[:, 1])).numpy()
            scores = self._head.of_all(sources, others).numpy()
            scores[taken.of(pairs[:, 0])] = -np.inf
            ranks = ranks_among(scores, own)
            one_each = scores[np.arange(len(pairs)), self.keys(pairs) // 10 % len(candidates)]
            sums = {"reciprocal": (1 / ranks).sum(), "hits": (ranks[:, None] <= HITS_AT).sum(axis=0)}
            ranked = {"positives": (own,), "negatives": (one_each[one_each > -np.inf],)}
            yield Tally(link_scores, len(pairs), sums, ranked)

    @torch.no_grad()
    def predictions(self, engine: Engine, request: Request) -> Iterator[pa.RecordBatch]:
        graph, state = self._graph, engine.outputs("all")
        if request.pairs:
            for src, dst in request.pairs.read(*engine.share, graph.find):
                scores = self._head.of_pairs(self._vectors(state, src), self._vectors(state, dst))
                yield pa.record_batch(
                    {"src": graph.ids(src), "dst": graph.ids(dst), "score": scores.sigmoid().numpy()}
                )
            return
        for nodes in chunks(
            engine.own_rows("degree"), _FLOATS_OF_QUERIES // (state.width + 4 * request.top_k)
        ):
            own = self._vectors(state, nodes)
            columns = {
                "id": graph.ids(nodes),
                **(self._best(state, nodes, own, request.top_k) if request.top_k else {}),
            }
            yield pa.record_batch(
                columns | ({"embedding": vectors(own.numpy())} if request.embeddings else {})
            )

    def _best(self, state: State, nodes: np.ndarray, own: Tensor, k: int) -> dict[str, pa.Array]:
        """Scores every node as a destination of each of `nodes`, a tile at a time."""
        graph = self._graph
        best, names = np.full((len(nodes), k), -np.inf, np.float32), np.zeros((len(nodes), k), np.int32)
        for candidates in chunks(range(graph.manifest.nodes), _TILE_COLUMNS):
            others, (rows, columns) = self._vectors(state, candidates), _Taken(graph, candidates).of(nodes)
            for start in range(0, len(nodes), _TILE_ROWS):
                tile, taken = (
                    slice(start, start + _TILE_ROWS),
                    slice(*np.searchsorted(rows, [start, start + _TILE_ROWS])),
                )
                scores = self._head.of_all(own[tile], others).numpy()
                scores[rows[taken] - start, columns[taken]] = -np.inf
                keep_best(scores, candidates, best[tile], names[tile])
        found = best > -np.inf
        offsets, chances = (
            offsets_of(found.sum(axis=1)).astype(np.int32),
            torch.from_numpy(best[found]).sigmoid(),
        )
        lists = {"neighbors": graph.ids(names[found]), "scores": pa.array(chances.numpy())}
        return {name: pa.ListArray.from_arrays(offsets, values) for name, values in lists.items()}
