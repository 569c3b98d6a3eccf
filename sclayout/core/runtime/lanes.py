"""Vectors of 16 float32 lanes as values in Numba kernels.

A `Lanes` value is one or more rows of 16 numbers, held in registers. `+ - * /` work lane by lane, and
a scalar or a single row is repeated to fit. LLVM maps a row onto whatever the processor has: one
AVX-512 register, two for AVX2, four for NEON. So a kernel is vectorised on every machine, and does not
rest on the auto-vectoriser, which gives up on register tiles and on loops of a few dimensions.

Arrays are C-ordered and addressed by flat position. Where a function takes `axes`, the tuple
`(0, 1, ...)`, its length is part of its type: that is how one kernel is unrolled for each number of
dimensions. Loads and stores obey `NUMBA_BOUNDSCHECK`.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
INFINITY_BITS = 0x7F80_0000

_INT = ir.IntType(32)
_ROW = ir.VectorType(ir.FloatType(), LANES)
_INT_ROW = ir.VectorType(_INT, LANES)


class Lanes(types.Type):
    """The Numba type of `rows` x 16 float32 values."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        super().__init__(name=f"Lanes({rows})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_ROW, lanes.rows))


class _Emitter:
    """Writes LLVM instructions for one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.values, self.result = signature.args, arguments, signature.return_type

    def index(self, argument: int) -> Any:
        return self.context.cast(self.builder, self.values[argument], self.types[argument], types.intp)

    def pointer(self, argument: int, position: Any, item: Any, count: int) -> Any:
        """Point at `count` elements of an array argument, as one `item`."""
        array = self.context.make_array(self.types[argument])(self.context, self.builder, self.values[argument])
        if self.context.enable_boundscheck:
            for end in (position, self.builder.add(position, position.type(count - 1))):
                cgutils.do_boundscheck(self.context, self.builder, end, array.nitems, 0)
        return self.builder.bitcast(self.builder.gep(array.data, [position]), item.as_pointer())

    def read(self, argument: int, position: Any, item: Any, count: int = 1) -> Any:
        return self.builder.load(self.pointer(argument, position, item, count), align=4)

    def shuffle(self, first: Any, second: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(picks)), picks))

    def joined(self, pieces: list[Any]) -> Any:
        """Vectors of one length end to end, perhaps with padding after them."""
        while len(pieces) > 1:
            both, seconds = list(range(2 * pieces[0].type.count)), [*pieces, pieces[0]][1::2]
            pieces = [self.shuffle(*pair, both) for pair in zip(pieces[::2], seconds, strict=False)]
        return pieces[0]

    def repeat(self, scalar: Any) -> Any:
        row = self.builder.insert_element(ir.Constant(_ROW, ir.Undefined), scalar, _INT(0))
        return self.shuffle(row, row, [0] * LANES)

    def rows(self, argument: int, count: int) -> list[Any]:
        """The rows of a scalar or `Lanes` argument, repeated to `count`."""
        kind, value = self.types[argument], self.values[argument]
        if not isinstance(kind, Lanes):
            return [self.repeat(self.context.cast(self.builder, value, kind, types.float32))] * count
        return [self.builder.extract_value(value, row % kind.rows) for row in range(count)]

    def pack(self, rows: list[Any]) -> Any:
        return cgutils.pack_array(self.builder, rows)

    def lanewise(self, operation: Callable[..., Any]) -> Any:
        operands = [self.rows(argument, self.result.rows) for argument in range(len(self.values))]
        return self.pack([operation(self.builder, *row) for row in zip(*operands, strict=True)])


def _emitting(emit: Callable[[_Emitter], Any]) -> Callable[..., Any]:
    return lambda *call: emit(_Emitter(*call))


def _widest(*operands: Any) -> Lanes:
    return Lanes(max(getattr(operand, "rows", 1) for operand in operands))


def _lanewise(operation: Callable[..., Any], *operands: Any) -> tuple[Any, Any]:
    return _widest(*operands)(*operands), _emitting(lambda emit: emit.lanewise(operation))


def _llvm(name: str) -> Callable[..., Any]:
    def call(builder: Any, row: Any) -> Any:
        kind = ir.FunctionType(_ROW, [_ROW])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), [row])

    return call


def _define_operator(symbol: Any, instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Lanes | None:
        return _widest(left, right) if isinstance(left, Lanes) or isinstance(right, Lanes) else None

    def operation(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    type_callable(symbol)(lambda _context: result_type)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(symbol, *operands)(_emitting(lambda emit: emit.lanewise(operation)))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def zeros(_typing: Any, axes: Any) -> Any:
    """One row of zeros for each axis."""
    return Lanes(len(axes))(axes), _emitting(lambda emit: emit.pack([_ROW([0.0] * LANES)] * len(axes)))


@intrinsic
def load(_typing: Any, array: Any, start: Any, axes: Any = None) -> Any:
    """Consecutive elements from `start`: one row, or one for each axis."""
    count = len(axes) if isinstance(axes, types.BaseTuple) else 1

    def emit_load(emit: _Emitter) -> Any:
        first = emit.index(1)
        starts = [emit.builder.add(first, first.type(row * LANES)) for row in range(count)]
        return emit.pack([emit.read(0, position, _ROW, LANES) for position in starts])

    return Lanes(count)(array, start, types.none if axes is None else axes), _emitting(emit_load)


@intrinsic
def store(_typing: Any, array: Any, start: Any, value: Any) -> Any:
    """Write the rows of `value` one after the other from `start`."""

    def emit_store(emit: _Emitter) -> Any:
        first = emit.index(1)
        for number, row in enumerate(emit.rows(2, value.rows)):
            position = emit.builder.add(first, first.type(number * LANES))
            emit.builder.store(row, emit.pointer(0, position, _ROW, LANES), align=4)
        return emit.context.get_dummy_value()

    return types.void(array, start, value), _emitting(emit_store)


@intrinsic
def broadcast(_typing: Any, array: Any, start: Any, offsets: Any) -> Any:
    """Row r holds `array.flat[start + offsets[r]]` in every lane."""

    def emit_broadcast(emit: _Emitter) -> Any:
        positions = [
            emit.builder.add(emit.index(1), step) for step in cgutils.unpack_tuple(emit.builder, emit.values[2])
        ]
        return emit.pack([emit.repeat(emit.read(0, position, ir.FloatType())) for position in positions])

    return Lanes(len(offsets))(array, start, offsets), _emitting(emit_broadcast)


@intrinsic
def row_starts(_typing: Any, rows: Any, start: Any, stop: Any, width: Any, axes: Any) -> Any:
    """The tuple of `width * rows[start + r]` for `broadcast`, with the entry before `stop` repeated from there."""

    def emit_starts(emit: _Emitter) -> Any:
        builder, first = emit.builder, emit.index(1)
        last, starts = builder.sub(emit.index(2), first.type(1)), []
        for step in range(len(axes)):
            at = builder.add(first, first.type(step))
            row = emit.read(0, builder.select(builder.icmp_signed("<", at, last), at, last), _INT)
            starts.append(builder.mul(builder.sext(row, first.type), emit.index(3)))
        return emit.pack(starts)

    return types.UniTuple(types.intp, len(axes))(rows, start, stop, width, axes), _emitting(emit_starts)


@intrinsic
def gather(_typing: Any, points: Any, indices: Any, start: Any, axes: Any) -> Any:
    """Row r, lane l holds `points[indices.flat[start + l], r]`, for int32 `indices`."""
    width = len(axes)

    def emit_gather(emit: _Emitter) -> Any:
        # One load for each whole point, then a transpose: faster than the processors' own gathers.
        builder, first = emit.builder, emit.index(2)
        pieces = []
        for lane in range(LANES):
            point = builder.sext(emit.read(1, builder.add(first, first.type(lane)), _INT), first.type)
            position = builder.mul(point, first.type(width))
            pieces.append(emit.read(0, position, ir.VectorType(ir.FloatType(), width), width))
        joined = emit.joined(pieces)
        picks = [list(range(axis, LANES * width, width)) for axis in range(width)]
        return emit.pack([emit.shuffle(joined, joined, pick) for pick in picks])

    return Lanes(width)(points, indices, start, axes), _emitting(emit_gather)


@intrinsic
def interleaved(_typing: Any, value: Any) -> Any:
    """The numbers of lane 0, then those of lane 1, and so on, cut into rows again."""

    def emit_rows(emit: _Emitter) -> Any:
        joined = emit.joined(emit.rows(0, value.rows))
        picks = [row * LANES + lane for lane in range(LANES) for row in range(value.rows)]
        return emit.pack([emit.shuffle(joined, joined, picks[at : at + LANES]) for at in range(0, len(picks), LANES)])

    return value(value), _emitting(emit_rows)


@intrinsic
def sum_rows(_typing: Any, value: Any, start: Any) -> Any:
    """Add the rows to `start`, lane by lane."""

    def emit_sum(emit: _Emitter) -> Any:
        rows = emit.rows(1, 1) + emit.rows(0, value.rows)
        return emit.pack([reduce(lambda a, b: emit.builder.fadd(a, b, flags=("contract",)), rows)])

    return Lanes(1)(value, start), _emitting(emit_sum)


@intrinsic
def lanes_below(_typing: Any, value: Any, bound: Any) -> Any:
    """An integer whose bit l is set where, in lane l, some row of `value` is below `bound`."""
    count = _widest(value, bound).rows

    def emit_mask(emit: _Emitter) -> Any:
        pairs = zip(emit.rows(0, count), emit.rows(1, count), strict=True)
        below = reduce(emit.builder.or_, [emit.builder.fcmp_ordered("<", *pair) for pair in pairs])
        return emit.builder.zext(emit.builder.bitcast(below, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(value, bound), _emitting(emit_mask)


@intrinsic
def rows_below(_typing: Any, value: Any, bound: Any) -> Any:
    """An integer whose bit r is set where some lane of row r of `value` is below `bound`."""

    def emit_mask(emit: _Emitter) -> Any:
        builder, mask = emit.builder, ir.IntType(64)(0)
        for number, pair in enumerate(zip(emit.rows(0, value.rows), emit.rows(1, value.rows), strict=True)):
            lanes = builder.bitcast(builder.fcmp_ordered("<", *pair), ir.IntType(LANES))
            some = builder.zext(builder.icmp_unsigned("!=", lanes, lanes.type(0)), mask.type)
            mask = builder.or_(mask, builder.shl(some, mask.type(number)))
        return mask

    return types.int64(value, bound), _emitting(emit_mask)


@intrinsic
def sum_lanes(_typing: Any, value: Any) -> Any:
    """The sum of one row's numbers."""

    def emit_sum(emit: _Emitter) -> Any:
        (row,) = emit.rows(0, 1)
        while (half := row.type.count // 2) > 0:
            row = emit.builder.fadd(*(emit.shuffle(row, row, list(range(at, at + half))) for at in (0, half)))
        return emit.builder.extract_element(row, _INT(0))

    return types.float32(value), _emitting(emit_sum)


@intrinsic
def first_lane(_typing: Any, mask: Any) -> Any:
    """The lowest set bit of a non-zero mask."""
    return types.int64(types.int64), _emitting(lambda emit: emit.builder.cttz(emit.values[0], ir.IntType(1)(1)))


@intrinsic
def lane_count(_typing: Any, mask: Any) -> Any:
    """The number of set bits in a mask."""
    return types.int64(types.int64), _emitting(lambda emit: emit.builder.ctpop(emit.values[0]))


@intrinsic
def if_below(_typing: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `value < bound`, else `otherwise`. Bits are moved unchanged."""
    return _lanewise(
        lambda b, v, limit, x, y: b.select(b.fcmp_ordered("<", v, limit), x, y), value, bound, then, otherwise
    )


@intrinsic
def shifted(_typing: Any, value: Any, first: Any) -> Any:
    """Each lane's number moved one lane up, with `first` in lane 0."""
    picks = [LANES, *range(LANES - 1)]
    return Lanes(1)(value, first), _emitting(
        lambda emit: emit.pack([emit.shuffle(emit.rows(0, 1)[0], emit.rows(1, 1)[0], picks)])
    )


@intrinsic
def last_lane(_typing: Any, value: Any) -> Any:
    """The number in the highest lane of one row."""
    return types.float32(value), _emitting(lambda emit: emit.builder.extract_element(*emit.rows(0, 1), _INT(LANES - 1)))


@intrinsic
def sqrt(_typing: Any, value: Any) -> Any:
    """The square root of each lane."""
    return _lanewise(_llvm("sqrt"), value)


@intrinsic
def bits_as_number(_typing: Any, value: Any) -> Any:
    """The integer that each lane's bits spell."""
    return _lanewise(lambda builder, row: builder.sitofp(builder.bitcast(row, _INT_ROW), _ROW), value)


@intrinsic
def number_as_bits(_typing: Any, value: Any) -> Any:
    """The inverse of `bits_as_number`."""
    return _lanewise(lambda builder, row: builder.bitcast(builder.fptosi(row, _INT_ROW), _ROW), value)


def _on_integers(instruction: str, *operands: Any) -> tuple[Any, Any]:
    def operation(builder: Any, *rows: Any) -> Any:
        return builder.bitcast(getattr(builder, instruction)(*(builder.bitcast(row, _INT_ROW) for row in rows)), _ROW)

    return _lanewise(operation, *operands)


@intrinsic
def integer_lanes(_typing: Any, value: Any) -> Any:
    """An integer's lowest 32 bits in every lane."""
    return Lanes(1)(types.int64), _emitting(
        lambda emit: emit.pack(
            [emit.repeat(emit.builder.bitcast(emit.builder.trunc(emit.values[0], _INT), _ROW.element))]
        )
    )


@intrinsic
def add_integers(_typing: Any, left: Any, right: Any) -> Any:
    """The sum of lanes whose bits are int32."""
    return _on_integers("add", left, right)


@intrinsic
def subtract_integers(_typing: Any, left: Any, right: Any) -> Any:
    """Their difference."""
    return _on_integers("sub", left, right)


@intrinsic
def and_integers(_typing: Any, left: Any, right: Any) -> Any:
    """The bits that are set in both."""
    return _on_integers("and_", left, right)


@intrinsic
def or_integers(_typing: Any, left: Any, right: Any) -> Any:
    """The bits that are set in either."""
    return _on_integers("or_", left, right)


@intrinsic
def shift_integers(_typing: Any, left: Any, right: Any) -> Any:
    """Each int32 on the left times 2 to the power of that on the right."""
    return _on_integers("shl", left, right)


@intrinsic
def pair_products(_typing: Any, left: Any, right: Any) -> Any:
    """For lanes whose bits are two int16, a a' + b b' as an int32. On x86 that is one instruction."""
    pairs, wide = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INT, 2 * LANES)

    def multiply(builder: Any, *rows: Any) -> Any:
        products = builder.mul(*(builder.sext(builder.bitcast(row, pairs), wide) for row in rows))
        halves = (builder.shuffle_vector(products, products, _INT_ROW(list(range(at, 2 * LANES, 2)))) for at in (0, 1))
        return builder.bitcast(builder.add(*halves), _ROW)

    return _lanewise(multiply, left, right)
