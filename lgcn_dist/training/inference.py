"""Exact inference, one layer at a time over all neighbours.

Each worker computes a range of its host's nodes. Between layers their rows lie in files on the host's
disk, where the other workers read them as they read shards.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from lgcn_dist.graph.manifest import View
from lgcn_dist.graph.reader import GraphReader, State
from lgcn_dist.nn.block import Block
from lgcn_dist.nn.features import append_columns
from lgcn_dist.nn.network import Network, PassOutput
from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.gpu import memory
from lgcn_dist.ops.rows import Column
from lgcn_dist.ops.stored_rows import StoredRows
from lgcn_dist.ops.threads import side_by_side
from lgcn_dist.progress import progress
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.tasks.task import NO_ROWS, Inferred
from lgcn_dist.training.encoder import Encoder, NodeInputs
from lgcn_dist.training.loader import blocks_of
from lgcn_dist.training.node_embedding import NodeEmbedding
from lgcn_dist.training.node_sets import EDGE_BYTES, NodeSets
from lgcn_dist.training.reports import Seat

_CHUNK_BYTES = 64 << 20
_SHARES_OF_GPU = 4  # of its free memory: one for a chunk, and one for a pass's whole input
_COPIES_OF_A_ROW = 4


class _Held(NamedTuple):
    """What the last run left in the files."""

    view: View
    weights: list[Tensor]
    members: Sequence[np.ndarray]  # for each pass


class Inference:
    def __init__(
        self,
        graph: GraphReader,
        network: Network,
        encoder: Encoder,
        seat: Seat,
        learned: NodeEmbedding | None,
        name: str = "network",
    ) -> None:
        """Engines that share a graph need different names, which keep their files apart."""
        self._degree = State(f"{name}-degree", 1)
        self._graph, self._network, self._encoder, self._seat = graph, network, encoder, seat
        self._learned, self.share = learned, (seat.rank, seat.workers)
        self._needed: dict[str, list[np.ndarray]] = {}
        self._held: _Held | None = None
        self._gpu_share = self._measure_gpu()
        self._whole_input: tuple[Tensor, Tensor] | None = None
        self._reads_shards = False
        # A dry run on no nodes tells the width of each pass.
        self._states: list[State] = []
        self._is_projected: list[bool] = []
        self._embedding: State | None = None
        for number in range(network.depth + 1):
            rows, embedding, is_projected = self._compute(number, NO_ROWS)
            self._states.append(State(f"{name}-pass-{number}", rows.shape[1]))
            self._is_projected.append(is_projected)
            if embedding is not None and number < network.depth:
                self._embedding = State(f"{name}-embedding", embedding.shape[1])
        if network.opens_with_layer and not self._is_projected[0] and self._reads_in_place(0):
            self._reads_shards = encoder.in_place(graph) is not None
        if self._reads_shards:
            self._states[0] = State(f"{name}-pass-0", 0)
        kept = self._states[: -1 if graph.manifest.task == "node" else None]
        size = 4 * sum(state.width for state in kept) * len(graph.host_nodes)
        graph.scratch.require(size, "holding the hidden layers")

    def own_rows(self, name: str) -> range:
        return self._seat.share_of(self._graph.host_rows(name))

    def outputs(self, view: View, split: str | None = None) -> State:
        """Keeps what `run` gives where every worker can read it."""
        for nodes, rows, _ in self.run(view, split):
            self._keep(self._states[-1], nodes, rows)
        self.wait_for_all()
        return self._states[-1]

    def run(self, view: View, split: str | None = None, embeddings: bool = False) -> Iterator[Inferred]:
        """The output for this worker's nodes of a split, or for all. All workers must call it together."""
        self._graph = self._graph.seeing(view)
        self._gpu_share = self._measure_gpu()
        self._network.eval()
        for buffer in self._network.buffers() if self._seat.workers > 1 else ():
            dist.broadcast(buffer, 0)  # a user's layer may keep running statistics
        chunk_bytes = min(self._gpu_share or _CHUNK_BYTES, self._seat.memory // 8)
        sets, last = NodeSets(self._graph, self._seat, chunk_bytes), self._network.depth
        threads = self._seat.memory // 8 // chunk_bytes if self._is_reentrant else 1
        held, self._held = self._held, None
        needed = self._needed_by(sets, split) if split else None
        for number in range(last + 1):
            members = needed[number] if needed else None
            if members is not None and number < last and held and self._is_current(held) and not embeddings:
                members = members & ~held.members[number]  # validation has done most of the test's work
            self._open_input(number)
            work = partial(self._output if number == last else self._keep_pass, number, embeddings)
            pieces = self._reporting(number, sets.chunks(members, *self._costs(number)))
            yield from filter(None, side_by_side(work, pieces, threads))
            self._whole_input = None
            if number < last:
                self.wait_for_all()
        if needed and not self._learned:
            self._held = _Held(self._graph.view, [weight.clone() for weight in self._weights()], needed)

    def _reporting(self, number: int, pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Hands the pieces on. The first worker shows how far through its nodes a long pass has got."""
        own, title = self.own_rows("degree"), f"Scoring, layer {number + 1} of {self._network.depth + 1}"
        with progress(title, len(own), is_quiet=self._seat.rank > 0, may_be_brief=True) as report:
            for nodes in pieces:
                report(int(nodes[0]) - own.start, "")
                yield nodes

    def _needed_by(self, sets: NodeSets, split: str) -> list[np.ndarray]:
        """For each pass, the nodes that the split's output depends on."""
        if split not in self._needed:
            reached = sets.within_reach(split, self._network.depth - self._reads_shards)
            # To copy every node's degree is quicker than to find out which are needed.
            self._needed[split] = [np.full_like(reached[0], 0xFF)] * self._reads_shards + reached
        return self._needed[split]

    def _weights(self) -> list[Tensor]:
        return list(self._network.state_dict().values())

    def _is_current(self, held: _Held) -> bool:
        return held.view == self._graph.view and all(map(torch.equal, held.weights, self._weights()))

    @property
    def _is_reentrant(self) -> bool:
        """Whether several threads may work on a chunk each."""
        layers = map(self._network.layer, range(self._network.depth))
        return self._encoder.device.type == "cpu" and all(layer.reads_in_place for layer in layers)

    def wait_for_all(self) -> None:
        if self._seat.workers > 1:
            dist.all_reduce(torch.zeros(1))  # a barrier that stays on the CPU

    def _keep(self, state: State, nodes: np.ndarray, rows: Tensor) -> None:
        self._graph.write_state(state, nodes, rows.cpu().numpy())

    def _keep_pass(self, number: int, embeddings: bool, nodes: np.ndarray) -> None:
        rows, embedding, _ = self._compute(number, nodes)
        self._keep(self._states[number], nodes, rows)
        if embeddings and embedding is not None and self._embedding:
            self._keep(self._embedding, nodes, embedding)

    def _output(self, number: int, embeddings: bool, nodes: np.ndarray) -> Inferred:
        rows, embedding, _ = self._compute(number, nodes)
        if not embeddings:
            return Inferred(nodes, rows.cpu(), None)
        if self._embedding:
            return Inferred(nodes, rows.cpu(), self._graph.read_array(self._embedding, nodes))
        # With no hidden layer, the output is the embedding.
        return Inferred(nodes, rows.cpu(), (rows if embedding is None else embedding).cpu().numpy())

    @torch.no_grad()
    def _compute(self, number: int, nodes: np.ndarray) -> PassOutput:
        if number:
            hop = number - 1
            return self._network.later_pass(hop, *self._neighborhood(hop, nodes), self._is_projected[hop])
        x, degree, _ = self._encoder.read(self._graph, nodes, features=not self._reads_shards)
        self._keep(self._degree, nodes, degree[:, None])
        if self._reads_shards:
            return PassOutput(torch.empty(len(nodes), 0), None, False)
        x = append_columns(x, self._learned.own_rows(nodes)) if self._learned else x
        assert x is not None
        return self._network.first_pass(x)

    def _measure_gpu(self) -> int | None:
        free = memory.free_bytes(self._encoder.device)
        return None if free is None else max(1, free // _SHARES_OF_GPU)

    def _reads_in_place(self, hop: int) -> bool:
        """Whether the kernels take neighbours straight from the file, or from a copy of it on the GPU."""
        size = 4 * (self._states[hop].width + 1) * self._graph.manifest.nodes
        fits = self._gpu_share is None or size <= self._gpu_share
        return fits and self._graph.holds_all and self._network.layer(hop).reads_in_place

    def _open_input(self, number: int) -> None:
        """The rows of the pass before and their degrees, whole. They are too large to pin."""
        self._whole_input = None
        if number and self._reads_in_place(number - 1):
            x, degree = (
                torch.from_numpy(self._graph.state(name)) for name in (self._states[number - 1], self._degree)
            )
            self._whole_input = x.to(self._encoder.device), degree[:, 0].to(self._encoder.device)

    def _upload(self, array: Column) -> Tensor:
        return memory.upload(np.asarray(array), self._encoder.device)

    def _neighborhood(self, hop: int, nodes: np.ndarray) -> tuple[Tensor | StoredRows, Block]:
        graph = self._graph
        if self._whole_input is None:
            subgraph = bfs(graph, nodes, Bounds([None]))
            x, degree, count = map(
                self._upload, graph.read([self._states[hop], self._degree, "degree"], subgraph.n_id)
            )
            inputs = NodeInputs(x, degree[:, 0], count)
            return x, blocks_of(subgraph, inputs, self._encoder.edges(subgraph.values))[0]
        (x, degree), (edges, values) = self._whole_input, graph.read_edges(nodes)
        csr, rows = Csr(*map(self._upload, edges)), self._upload(nodes)
        degrees = degree, degree.index_select(0, rows), csr.indptr.diff().float()
        block = Block(csr, *degrees, *self._encoder.edges(values), dst_rows=rows)
        return (not hop and self._reads_shards and self._encoder.in_place(graph)) or x, block

    def _costs(self, number: int) -> tuple[int, int]:
        """Bytes that a pass holds for each node and for each edge."""
        width_out = 4 * self._states[number].width
        if number == 0:
            return EDGE_BYTES if self._reads_shards else _COPIES_OF_A_ROW * (
                self._encoder.row_bytes + width_out
            ), 0
        layer, width_in = (
            self._network.layer(number - 1),
            4 * self._states[number - 1].width or self._encoder.row_bytes,
        )
        rows_per_edge = layer.rows_per_edge + (0 if self._reads_in_place(number - 1) else 2)
        edge_bytes = EDGE_BYTES + 3 * self._encoder.edge_bytes + rows_per_edge * width_in
        return _COPIES_OF_A_ROW * (width_in * layer.rows_per_node + width_out), edge_bytes
