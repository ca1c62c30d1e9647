"""What passes between the driver and a worker. It needs no torch."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Seat:
    """A worker's place in its group."""

    rank: int
    workers: int
    host_ranks: list[int]  # of all workers on this host
    device: str
    threads: int
    memory: int  # this worker's share of the host's budget, in bytes
    address: str
    rendezvous: tuple[str, int] | None  # None when all workers share a host
    backend: str | None = None  # of the process group; a lone worker needs none
    gpu: int | None = None  # among those that the process sees; None for its current one

    def share_of(self, host_rows: range) -> range:
        share, shares = self.host_ranks.index(self.rank), len(self.host_ranks)
        return host_rows[len(host_rows) * share // shares : len(host_rows) * (share + 1) // shares]


class StepReport(NamedTuple):
    losses: list[float]  # for each step, this rank's share of the mean loss
    is_finite: bool
    data_wait: float  # seconds
    rows_read: dict[str, int]
