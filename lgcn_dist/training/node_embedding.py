"""A learned vector for each node. Each worker holds and updates those of its own nodes, outside DDP."""

from collections.abc import Sequence

import numpy as np
import safetensors.numpy
import torch
import torch.distributed as dist
from torch import Tensor

from lgcn_dist.errors import InputError
from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.ops.jit import FloatRows, Floats, Int64s, Out, UInt64s, kernel
from lgcn_dist.ops.random import random_bits
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.storage.commits import StoredFile
from lgcn_dist.tasks.task import chunks
from lgcn_dist.training.checkpoints import require_finite
from lgcn_dist.training.reports import Seat

_FIRST_SIZE = 0.1
_RATE = 10  # times train.lr: Adagrad's steps shrink, and most rows get few
_FLOATS_IN_A_PART = 1 << 24


@kernel
def first_vectors(keys: UInt64s, vectors: Out[FloatRows]) -> None:
    for row in range(len(keys)):
        for column in range(vectors.shape[1]):
            uniform = np.int64(random_bits(keys[row], column) >> np.uint64(11)) * 2.0**-53
            vectors[row, column] = _FIRST_SIZE * (2 * uniform - 1)


@kernel
def _adagrad(
    rows: Int64s, gradients: FloatRows, rate: float, vectors: Out[FloatRows], squares: Out[Floats]
) -> None:
    """One sum of squares serves a whole row."""
    for index, row in enumerate(rows):
        total = np.float32(0)
        for value in gradients[index]:
            total += value * value
        squares[row] += total / vectors.shape[1]
        step = np.float32(rate / (np.sqrt(squares[row]) + 1e-12))
        for column in range(vectors.shape[1]):
            vectors[row, column] -= step * gradients[index, column]


def _exchange(sent: Tensor, sent_counts: list[int], counts: list[int]) -> Tensor:
    received = sent.new_empty(sum(counts), *sent.shape[1:])
    dist.all_to_all_single(received, sent, counts, sent_counts)
    return received


class NodeEmbedding:
    """A node that training never met keeps its first vector, which is small and follows from its id."""

    def __init__(self, graph: GraphReader, seat: Seat, width: int) -> None:
        self._seat, self._scratch, self._own = seat, graph.scratch, seat.share_of(graph.host_nodes)
        if 4 * width * len(self._own) > seat.memory // 2:
            raise InputError(
                f"The learned vectors of a worker's {len(self._own):,} nodes take over half its "
                f"{seat.memory / 1e9:.1f} GB. Lower model.node_embedding, or use more hosts."
            )
        self._keys = np.concatenate([np.empty(0, np.uint64), *map(graph.keys, chunks(self._own, 1 << 20))])
        self._vectors = np.empty((len(self._own), width), np.float32)
        self._squares = np.empty(len(self._own), np.float32)
        self.load([])
        starts = torch.zeros(seat.workers, dtype=torch.int64)
        starts[seat.rank] = self._own.start
        if seat.workers > 1:
            dist.all_reduce(starts)
        self._starts = starts.numpy()

    def own_rows(self, nodes: np.ndarray) -> Tensor:
        rows = torch.from_numpy(nodes - self._own.start)
        return torch.from_numpy(self._vectors).index_select(0, rows).to(self._seat.device)

    def fetch(self, nodes: np.ndarray) -> Tensor:
        """The vectors of any distinct nodes. All workers must call it together, and then `step`."""
        if self._seat.workers == 1:
            self._asked, rows = nodes, self.own_rows(nodes)
        else:
            self._order = order = torch.from_numpy(np.argsort(nodes))
            wanted = torch.tensor(nodes)[order]
            counts = np.diff(np.searchsorted(wanted, self._starts), append=len(nodes)).tolist()
            ones = [1] * self._seat.workers
            self._counts = counts, _exchange(torch.tensor(counts), ones, ones).tolist()
            self._asked = _exchange(wanted, *self._counts).numpy()
            answers = _exchange(self.own_rows(self._asked).cpu(), *self._counts[::-1])
            rows = torch.empty_like(answers).index_copy_(0, order, answers).to(self._seat.device)
        self._fetched = rows.requires_grad_()
        return rows

    def step(self, lr: float) -> None:
        assert self._fetched.grad is not None
        rows, gradients = self._asked.astype(np.int64) - self._own.start, self._fetched.grad.cpu()
        if self._seat.workers > 1:
            parts = _exchange(gradients[self._order], *self._counts) / self._seat.workers  # as DDP averages
            rows, places = np.unique(rows, return_inverse=True)
            gradients = parts.new_zeros(len(rows), parts.shape[1])
            gradients.index_add_(0, torch.from_numpy(places), parts)
        _adagrad(rows, gradients.contiguous().numpy(), _RATE * lr, self._vectors, self._squares)

    def reset_optimizer(self) -> None:
        """Forgets Adagrad's sums, which `load` brings along with the vectors."""
        self._squares[:] = 0

    def save(self, folder: Location) -> list[StoredFile]:
        files, size = list[StoredFile](), _FLOATS_IN_A_PART // self._vectors.shape[1]
        columns = {"keys": self._keys, "vectors": self._vectors, "squares": self._squares}
        for start in range(0, len(self._own), size):
            part = {name: rows[start : start + size] for name, rows in columns.items()}
            require_finite({"the learned node vectors": part["vectors"]})
            content = safetensors.numpy.save(part)
            files.append(StoredFile(folder / f"{self._seat.rank}-{len(files)}", checksum(content)))
            files[-1].location.write_bytes(content, durable=False)
        return files

    def load(self, files: Sequence[StoredFile]) -> None:
        """By key, so the files may come from another graph or another number of workers."""
        first_vectors(self._keys, self._vectors)
        self._squares[:] = 0
        order = np.argsort(self._keys) if files else np.empty(0, np.int64)
        keys = self._keys[order]
        for file in files if len(keys) else ():
            with safetensors.safe_open(self._scratch.local_copy(file.location), "numpy") as part:
                stored = part.get_tensor("keys")
                places = np.searchsorted(keys, stored).clip(max=len(keys) - 1)
                if (found := keys[places] == stored).any():
                    self._vectors[order[places[found]]] = part.get_tensor("vectors")[found]
                    self._squares[order[places[found]]] = part.get_tensor("squares")[found]
