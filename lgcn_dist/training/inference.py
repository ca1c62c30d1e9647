"""Exact inference, one layer at a time over all neighbours.

Each worker computes a range of its host's nodes. Between layers their rows lie in files on the host's
disk, where the other workers read them as they read shards.
"""

from collections.abc import Iterator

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
from lgcn_dist.ops.jit import Bytes, Int32s, Out, kernel
from lgcn_dist.ops.rows import Column
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.task import Inferred
from lgcn_dist.training.encoder import Encoder, NodeInputs
from lgcn_dist.training.loader import blocks_of
from lgcn_dist.training.node_embedding import NodeEmbedding
from lgcn_dist.training.reports import Seat

_DEGREE = State("degree", 1)
_WINDOW = 1 << 19  # nodes looked over at once
_CHUNK_BYTES = 64 << 20
_SHARES_OF_GPU = 4  # of its free memory: one for a chunk, and one for a pass's whole input
_EDGE_BYTES = 24
_COPIES_OF_A_ROW = 4


@kernel
def _add_nodes(members: Out[Bytes], nodes: Int32s) -> None:
    for node in nodes:
        members[node >> 3] |= 1 << (node & 7)


class Inference:
    def __init__(
        self,
        graph: GraphReader,
        network: Network,
        encoder: Encoder,
        seat: Seat,
        learned: NodeEmbedding | None,
    ) -> None:
        self._graph, self._network, self._encoder, self._seat = graph, network, encoder, seat
        self._learned, self._own = learned, seat.share_of(graph.host_nodes)
        self.share = seat.rank, seat.workers
        self._needed: dict[str, list[np.ndarray]] = {}
        self._gpu_share = self._measure_gpu()
        self._whole_input: tuple[Tensor, Tensor] | None = None
        # A dry run on no nodes tells the width of each pass.
        self._states: list[State] = []
        self._embedding: State | None = None
        with torch.no_grad():
            for number in range(network.depth + 1):
                rows, embedding = self._compute(number, np.empty(0, np.int32))
                self._states.append(State(f"pass-{number}", rows.shape[1]))
                if embedding is not None and number < network.depth:
                    self._embedding = State("embedding", embedding.shape[1])
        width = sum(state.width for state in self._states[: -1 if graph.manifest.task == "node" else None])
        graph.scratch.require(4 * width * len(graph.host_nodes), "holding the hidden layers")

    def own_rows(self, name: str) -> range:
        return self._seat.share_of(self._graph.host_rows(name))

    def outputs(self, view: View, split: str | None = None) -> State:
        """Keeps what `run` gives where every worker can read it."""
        for nodes, rows, _ in self.run(view, split):
            self._keep(self._states[-1], nodes, rows)
        self._wait_for_all()
        return self._states[-1]

    @torch.no_grad()
    def run(self, view: View, split: str | None = None, embeddings: bool = False) -> Iterator[Inferred]:
        """The output for this worker's nodes of a split, or for all. All workers must call it together."""
        self._graph = self._graph.seeing(view)
        self._gpu_share = self._measure_gpu()
        self._network.eval()
        for buffer in self._network.buffers() if self._seat.workers > 1 else ():
            dist.broadcast(buffer, 0)  # a user's layer may keep running statistics
        last = self._network.depth
        needed = self._needed_by(split) if split else [None] * (last + 1)
        self._whole_input = None
        for number, members in enumerate(needed):
            for nodes in self._chunks(members, *self._costs(number)):
                rows, embedding = self._compute(number, nodes)
                if number == last:
                    yield Inferred(
                        nodes, rows.cpu(), self._embed(nodes, rows, embedding) if embeddings else None
                    )
                    continue
                self._keep(self._states[number], nodes, rows)
                if embeddings and embedding is not None and self._embedding:
                    self._keep(self._embedding, nodes, embedding)
            self._whole_input = None
            if number < last:
                self._wait_for_all()

    def _wait_for_all(self) -> None:
        if self._seat.workers > 1:
            dist.all_reduce(torch.zeros(1))  # a barrier that stays on the CPU

    def _keep(self, state: State, nodes: np.ndarray, rows: Tensor) -> None:
        self._graph.write_state(state, nodes, rows.cpu().numpy())

    def _embed(self, nodes: np.ndarray, rows: Tensor, embedding: Tensor | None) -> np.ndarray:
        if self._embedding:
            return self._graph.read_array(self._embedding, nodes)
        return (rows if embedding is None else embedding).cpu().numpy()  # with no hidden layer, the output

    def _compute(self, number: int, nodes: np.ndarray) -> PassOutput:
        if number == 0:
            x, degree, _ = self._encoder.read(self._graph, nodes)
            self._keep(_DEGREE, nodes, degree[:, None])
            x = append_columns(x, self._learned.own_rows(nodes)) if self._learned else x
            assert x is not None
            return self._network.first_pass(x)
        return self._network.later_pass(number - 1, *self._neighborhood(number - 1, nodes))

    def _measure_gpu(self) -> int | None:
        free = memory.free_bytes(self._encoder.device)
        return None if free is None else max(1, free // _SHARES_OF_GPU)

    def _reads_in_place(self, hop: int) -> bool:
        """Whether the kernels take neighbours straight from the file, or from a copy of it on the GPU."""
        size = 4 * (self._states[hop].width + 1) * self._graph.manifest.nodes
        fits = self._gpu_share is None or size <= self._gpu_share
        return fits and self._graph.holds_all and self._network.layer(hop).reads_in_place

    def _upload(self, array: Column) -> Tensor:
        return memory.upload(np.asarray(array), self._encoder.device)

    def _neighborhood(self, hop: int, nodes: np.ndarray) -> tuple[Tensor, Tensor, Block]:
        graph, state = self._graph, self._states[hop]
        if len(nodes) and self._reads_in_place(hop):
            if self._whole_input is None:  # too large to pin
                x, degree = (torch.from_numpy(graph.state(name)) for name in (state, _DEGREE))
                self._whole_input = x.to(self._encoder.device), degree[:, 0].to(self._encoder.device)
            x, degree = self._whole_input
            edges, values = graph.read_edges(nodes)
            csr = Csr(*map(self._upload, edges))
            rows = self._upload(nodes)
            degrees = degree, degree.index_select(0, rows), csr.indptr.diff().float()
            block = Block(csr, *degrees, *self._encoder.edges(values), dst_rows=rows)
            return x, block.destinations(x), block
        subgraph = bfs(graph, nodes, Bounds([None]))
        x, degree, count = map(self._upload, graph.read([state, _DEGREE, "degree"], subgraph.n_id))
        (block,) = blocks_of(
            subgraph, NodeInputs(x, degree[:, 0], count), self._encoder.edges(subgraph.values)
        )
        return x, x[: len(nodes)], block

    def _costs(self, number: int) -> tuple[int, int]:
        """Bytes that a pass holds for each node and for each edge."""
        width_out = 4 * self._states[number].width
        if number == 0:
            return _COPIES_OF_A_ROW * (self._encoder.row_bytes + width_out), 0
        layer, width_in = self._network.layer(number - 1), 4 * self._states[number - 1].width
        rows_per_edge = layer.rows_per_edge + (0 if self._reads_in_place(number - 1) else 2)
        edge_bytes = _EDGE_BYTES + 12 * self._graph.manifest.edge_features.width + rows_per_edge * width_in
        return _COPIES_OF_A_ROW * (width_in * layer.rows_per_node + width_out), edge_bytes

    def _chunks(self, members: np.ndarray | None, node_bytes: int, edge_bytes: int) -> Iterator[np.ndarray]:
        """This worker's nodes that are among `members`, in pieces of about equal memory."""
        budget = min(self._gpu_share or _CHUNK_BYTES, self._seat.memory // 8)
        for start in self._own[::_WINDOW]:
            nodes = np.arange(start, min(start + _WINDOW, self._own.stop), dtype=np.int32)
            if members is not None:
                nodes = nodes[members[nodes >> 3] >> (nodes & 7) & 1 == 1]
            costs = node_bytes + edge_bytes * self._graph.read_array("degree", nodes).astype(np.int64)
            cuts = np.flatnonzero(np.diff(costs.cumsum() // budget)) + 1
            yield from filter(len, np.split(nodes, cuts))

    def _needed_by(self, split: str) -> list[np.ndarray]:
        """For each pass, the nodes that the split's output depends on, as one bit a node."""
        if split not in self._needed:
            members = np.zeros(self._graph.manifest.nodes // 8 + 1, np.uint8)
            for nodes in self._chunks(None, _EDGE_BYTES, 0):
                _add_nodes(members, nodes[self._graph.read_array("split", nodes) == SPLITS.index(split)])
            needed = [members]
            for _ in range(self._network.depth):
                members = members.copy()
                for nodes in self._chunks(needed[0], _EDGE_BYTES, _EDGE_BYTES):
                    _add_nodes(members, self._graph.read(["neighbors"], nodes)[0][1])
                if self._seat.workers > 1:
                    dist.all_reduce(torch.from_numpy(members), dist.ReduceOp.BOR)
                needed.insert(0, members)
            self._needed[split] = needed
        return self._needed[split]
