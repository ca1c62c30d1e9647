"""numba kernels whose one signature is their type annotations."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args

import numba
import numpy as np

from lgcn_dist.storage.scratch import locked

_Array = TypeVar("_Array")


def _array(dtype: Any, dimensions: int = 1, layout: str = "C") -> Any:
    return numba.types.Array(dtype, dimensions, layout, readonly=True)


Bytes = Annotated[np.ndarray, _array(numba.uint8)]
ByteRows = Annotated[np.ndarray, _array(numba.uint8, 2)]
Int32s = Annotated[np.ndarray, _array(numba.int32)]
Int32Rows = Annotated[np.ndarray, _array(numba.int32, 2)]
Int64s = Annotated[np.ndarray, _array(numba.int64)]
UInt64s = Annotated[np.ndarray, _array(numba.uint64)]
UInt64Rows = Annotated[np.ndarray, _array(numba.uint64, 2)]
Floats = Annotated[np.ndarray, _array(numba.float32)]
FloatRows = Annotated[np.ndarray, _array(numba.float32, 2)]
StridedFloatRows = Annotated[np.ndarray, _array(numba.float32, 2, "A")]
Doubles = Annotated[np.ndarray, _array(numba.float64)]
DoubleRows = Annotated[np.ndarray, _array(numba.float64, 2)]
Out = Annotated[_Array, "writable"]

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}


def _numba_type(annotation: Any) -> Any:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    _, array, *writable = get_args(annotation)
    return array.copy(readonly=not writable)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles `function` at its first call, to run without the GIL, and caches it on disk."""
    parameters = inspect.signature(function).parameters.values()
    signature = tuple(_numba_type(parameter.annotation) for parameter in parameters)
    jit = functools.partial(numba.njit, nogil=True, error_model="numpy")

    @functools.cache
    def compiled() -> Any:
        try:
            # numba's cache index has no lock of its own, and a job's processes all start at once.
            guard = Path(jit(cache=True)(function).stats.cache_path, f"{function.__module__}.lock")
            guard.touch()
            with locked(guard):
                return jit([signature], cache=True)(function)
        except (RuntimeError, OSError):  # no folder is writable, or its file system is full or has no locks
            return jit([signature])(function)

    return cast(Function, functools.wraps(function)(lambda *args: compiled()(*args)))


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """A function for kernels to call. It cannot allocate, and so counts no references to its arrays."""
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy", _nrt=False))
