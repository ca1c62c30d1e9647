"""A GPU's memory, and copies to it that do not hold up the host. On the CPU all of this does nothing."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.errors import InputError, LgcnError

_HIGH_PRIORITY = -1
# What CUDA itself says, outside torch's allocator, when other programs have filled or taken the card.
_NO_ROOM = re.compile(r"^(CUDA|HIP) error: .*(out of memory|busy or unavailable|ALLOC_FAILED)")


def free_bytes(device: torch.device) -> int | None:
    """With what torch holds in reserve. None for a device that has no memory of its own."""
    if device.type != "cuda":
        return None
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Only a copy from pinned memory overlaps other work. torch keeps that memory until the copy is done."""
    if isinstance(values, np.ndarray):
        # What arrives through Ray is read-only, which torch does not support.
        values = torch.from_numpy(np.require(values, requirements="W"))
    if device.type == "cuda" and values.is_cpu:
        values = values.pin_memory()
    return values.to(device, non_blocking=True)


def settle(device: torch.device) -> None:
    """Afterwards every stream may read what has been written, and use the memory that has been freed."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()


def use_own_stream(device: torch.device) -> None:
    """For a thread that works ahead. Its short kernels then do not queue behind those of the step."""
    if device.type == "cuda":
        torch.cuda.set_device(device)  # each thread has its own current device
        torch.cuda.set_stream(torch.cuda.Stream(device, _HIGH_PRIORITY))


def finish_stream(device: torch.device) -> None:
    """Sleeps until this thread's stream has done its work."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).record_event(torch.cuda.Event(blocking=True)).synchronize()


def take_over(nest: object, device: torch.device) -> None:
    """Keeps another stream from reusing the memory of these tensors while this thread's still reads it."""
    if device.type == "cuda":
        stream = torch.cuda.current_stream(device)
        for tensor in tensors_in(nest):
            tensor.record_stream(stream)


def tensors_in(nest: object) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, tuple | list):
        for part in nest:
            yield from tensors_in(part)
    elif dataclasses.is_dataclass(nest):
        yield from tensors_in(list(vars(nest).values()))


@contextmanager
def explaining_shortage(work: str, remedy: str) -> Iterator[None]:
    """Turns a card's lack of memory, or of code that it can run, into an error that says what to do."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        sizes = ". ".join(str(error).split(". ")[1:3])  # what was asked for, and what the card has free
        raise LgcnError(f"The GPU ran out of memory {work}. {remedy} ({sizes or error})") from None
    except RuntimeError as error:  # torch.AcceleratorError is one
        gist = str(error).partition("\n")[0]
        if _NO_ROOM.search(gist):
            raise LgcnError(f"The GPU ran out of memory or is busy {work}. {remedy} ({gist})") from None
        if "no kernel image" in gist:
            raise InputError(
                f"torch {torch.__version__} has no code for a worker's GPU. Install a build that has, "
                "or set cluster.device=cpu."
            ) from None
        raise
