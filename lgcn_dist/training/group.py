"""Joins a worker to its process group."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist

from lgcn_dist.training.rendezvous import listen_at
from lgcn_dist.training.reports import Seat

# A rank may wait long for a healthy one. The driver finds hangs, except in kernels that spin on a GPU.
_LONGEST_WAIT = timedelta(hours=12)


def _interface_with(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if any(own.address == address for own in found)), None)


@contextmanager
def process_group(seat: Seat, scratch: os.PathLike[str]) -> Iterator[None]:
    """Joins the group for the length of the context. A worker's GPU must be the current one already."""
    if seat.backend is None:
        yield
        return
    store: dist.Store
    own_address = seat.address
    if seat.rendezvous:
        host, port = seat.rendezvous
        # Left to itself, the store would listen on every interface.
        listener = listen_at(host, port).detach() if seat.rank == 0 else None
        store = dist.TCPStore(host, port, seat.workers, seat.rank == 0, master_listen_fd=listener)
    else:
        store, own_address = dist.FileStore(os.path.join(scratch, "rendezvous"), seat.workers), "127.0.0.1"
    # The libraries would go by the host's name, which often resolves to an address that others cannot reach.
    if interface := _interface_with(own_address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")  # a bare name is a prefix
    # Left to itself, NCCL may take card `rank % cards`, which is another worker's on hosts of unequal size.
    gpu = torch.device("cuda", torch.cuda.current_device()) if "nccl" in seat.backend else None
    dist.init_process_group(
        seat.backend,
        store=store,
        rank=seat.rank,
        world_size=seat.workers,
        timeout=_LONGEST_WAIT,
        device_id=gpu,
    )
    try:
        yield
    finally:
        dist.destroy_process_group()
