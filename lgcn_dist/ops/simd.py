"""Vectors of 16 lanes for numba kernels. LLVM maps them to whatever registers the CPU has.

numba vectorises a loop over channels only behind checks that cost more than a narrow row does, so the
hot kernels name their vectors. Offsets count elements from the start of a C-contiguous array.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_I32 = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{dtype}x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, LANES)(None))


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.VectorType(_I32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, _broadcast(builder, builder.trunc(count, _I32)))


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """The first `count` lanes from memory, and zeros in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = _address(context, builder, signature, args, vector)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        return _call(builder, name, vector, address, _I32(1), _first_lanes(builder, args[2]), vector(None))

    return _Vector(array.dtype)(array, types.int64, types.int64), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Writes the first `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, args[3].type)
        name = f"llvm.masked.store.{_suffix(args[3].type)}.p0"
        _call(builder, name, ir.VoidType(), args[3], address, _I32(1), _first_lanes(builder, args[2]))

    return types.void(array, types.int64, types.int64, vector), emit


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    return _Vector(scalar)(scalar), lambda _context, builder, _signature, args: _broadcast(builder, args[0])


@intrinsic
def greater(_: Any, left: Any, right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fcmp_ordered(">", *args)

    return _Vector(types.boolean)(left, right), emit


@intrinsic
def equal(_: Any, left: Any, right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fcmp_ordered("==", *args)

    return _Vector(types.boolean)(left, right), emit


@intrinsic
def unless(_: Any, mask: Any, exception: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.and_(args[0], builder.not_(args[1]))

    return mask(mask, exception), emit


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return chosen(mask, chosen, other), lambda _context, builder, _signature, args: builder.select(*args)


@intrinsic(prefer_literal=True)
def registers(_: Any, like: Any, count: Any) -> Any:
    """`count` vectors of the type of `like`, on the stack. Constant indices put them in registers."""

    def emit(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        vector = context.get_value_type(_Vector(like))
        return cgutils.alloca_once(builder, vector, size=count.literal_value)

    return types.CPointer(_Vector(like))(like, count), emit


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return left(left, right), lambda _context, builder, _signature, args: builder.fadd(*args)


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


@intrinsic
def rescale(_: Any, values: Any, shift: Any, scale: Any) -> Any:
    """(values - shift) * scale, and 0 for NaN."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        scaled = builder.fmul(builder.fsub(args[0], args[1]), args[2])
        return builder.select(builder.fcmp_ordered("==", args[0], args[0]), scaled, args[0].type(None))

    return values(values, shift, scale), emit


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.{_suffix(args[0].type)}", args[0].type, *args)

    return left(left, right, addend), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Starts loading a cache line. Any offset is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64), emit


@intrinsic
def copy_bytes(_: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        origin = context.make_array(signature.args[2])(context, builder, args[2]).data
        address = _address(context, builder, signature, args, ir.IntType(8))
        cgutils.raw_memcpy(builder, address, builder.gep(origin, [args[3]]), args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit
