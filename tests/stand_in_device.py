"""A device that is not the CPU, for machines without a GPU.

Its tensors say that they are on `meta`, and hold real values. As on a GPU, they have no `.numpy()`, and an
operation that mixes them with CPU tensors fails.
"""

import threading
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lgcn_dist.ops import spmm
from lgcn_dist.runtime.team import Seating

CPU, DEVICE = torch.device("cpu"), torch.device("meta")
aten = torch.ops.aten
# CUDA also takes these operations' indices from the CPU.
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        place = {"strides": held.stride(), "storage_offset": held.storage_offset(), "device": DEVICE}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, **place)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _compute(function, args, kwargs or {})

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"OnDevice({self.held})"


def _compute(function, args, kwargs):
    """Runs an operation on the CPU, and puts its results where a GPU would."""
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    wrappers = {id(x.held): x for x in tensors if isinstance(x, OnDevice)}
    if not wrappers and kwargs.get("device") != DEVICE:
        return function(*args, **kwargs)
    if wrappers and function.overloadpacket is not aten.copy_:
        operands = [args[0], *args[2:3]] if function.overloadpacket in _INDEXING else tensors
        is_mixed = any(not isinstance(x, OnDevice) and x.dim() for x in operands)
        assert not is_mixed, f"{function} got a tensor that is on the CPU"

    stays = (kwargs.get("device") or DEVICE) == DEVICE
    if "device" in kwargs:
        kwargs = kwargs | {"device": CPU}
    plain_args, plain_kwargs = tree_map_only(OnDevice, lambda x: x.held, (args, kwargs))
    result = function(*plain_args, **plain_kwargs)
    # An operation in place returns its own argument.
    given = wrappers | {id(x): x for x in tensors if not isinstance(x, OnDevice)}
    place = OnDevice if stays else lambda x: x
    return tree_map_only(torch.Tensor, lambda x: given[id(x)] if id(x) in given else place(x), result)


class _Operations(TorchDispatchMode):
    """Catches what puts a first tensor on the device, such as `torch.zeros` and `.to`."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _compute(function, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These would drop their values at the sight of `meta`, before any operation is dispatched."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function is torch.Tensor.__setitem__ and isinstance(args[0], OnDevice):
            target, index, value = args
            return function(target, index, torch.as_tensor(value, dtype=target.dtype))
        return function(*args, **kwargs)


def _spmm(csr, weights, x):
    """In place of the Triton kernel. The plain version needs a sparse tensor, which cannot be wrapped."""
    terms = weights[:, None] * x.float()[csr.indices]
    return terms.new_zeros(csr.num_rows, x.shape[1]).index_add(0, csr.row_of_entries(), terms)


@contextmanager
def stand_in_device():
    """Puts the workers of this process on `DEVICE`, with the threads that start within the context."""
    run, seat = threading.Thread.run, Seating.seat

    def run_with_device(thread):
        with _Constructors(), _Operations():
            run(thread)

    with (
        mock.patch.object(threading.Thread, "run", run_with_device),
        mock.patch.object(Seating, "seat", lambda *args: replace(seat(*args), device=DEVICE.type)),
        mock.patch.object(spmm, "spmm_plain", _spmm),
        # Autocast refuses `meta`.
        mock.patch.object(torch, "autocast", lambda *args, **options: nullcontext()),
        mock.patch.object(torch, "is_autocast_enabled", lambda device=None: False),
        _Constructors(),
        _Operations(),
    ):
        yield
