"""The sum across the lanes of a vector of `simd`."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from lgcn_dist.ops.simd import LANES


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Adds halves, so the order is the same on every CPU."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, count, place = args[0], LANES, ir.IntType(32)
        while count := count // 2:
            halves = (ir.VectorType(place, count)(list(range(at, at + count))) for at in (0, count))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, half) for half in halves))
        return builder.extract_element(sums, place(0))

    return vector.dtype(vector), emit
