"""Machine operations that Numba lacks: a number's bits, and arithmetic on several numbers at once.

Numba vectorises only long loops, and a chain's states are few. Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # callers leave out the first argument, which a type checker cannot know

WIDTH = 4
LINE_WIDTH = 8  # numbers in a line of the cache
LONG_WIDTH = 16  # several registers, whose steps overlap in a long formula


class VectorType(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"symem_vector_{width}")
        self.machine = ir.VectorType(ir.DoubleType(), width)


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.machine)


vector, line_vector, long_vector = map(VectorType, (WIDTH, LINE_WIDTH, LONG_WIDTH))


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def to_bits(_: Any, number: Any) -> Any:
    return types.int64(types.float64), _reinterpret


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), _reinterpret


def _like(builder: Any, number: Any, machine: Any) -> Any:
    """The number in every place, if `machine` is a vector and the number is not."""
    if number.type == machine:
        return number
    first = builder.insert_element(ir.Constant(machine, None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, first, ir.Constant(ir.VectorType(ir.IntType(32), machine.count), None)
    )


@intrinsic
def as_exponent(_: Any, numbers: Any) -> Any:
    """Moves the lowest bits of a number, or of each in a vector, to where the exponent is."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        machine, bits = arguments[0].type, ir.IntType(64)
        whole = ir.VectorType(bits, machine.count) if isinstance(numbers, VectorType) else bits
        shifted = builder.shl(builder.bitcast(arguments[0], whole), _like(builder, bits(52), whole))
        return builder.bitcast(shifted, machine)

    return numbers(numbers), generate


@intrinsic
def zero_from(_: Any, limit: Any, tested: Any, values: Any) -> Any:
    """0 where `tested` is at most `limit`, and `values` elsewhere."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        machine = arguments[1].type
        is_low = builder.fcmp_ordered("<=", arguments[1], _like(builder, arguments[0], machine))
        return builder.select(is_low, ir.Constant(machine, None), arguments[2])

    return values(types.float64, values, values), generate


@intrinsic
def numbers_at(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.intp), generate


@intrinsic
def borrow(_: Any, array: Any) -> Any:
    """An argument without its owner, so that a view of it costs no reference count."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        owner = builder.extract_value(arguments[0], 0)  # the first field of an array
        return builder.insert_value(arguments[0], ir.Constant(owner.type, None), 0)

    return array(array), generate


def _element(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    data = arguments[0]
    if isinstance(signature.args[0], types.Array):
        data = context.make_array(signature.args[0])(context, builder, data).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(kind).as_pointer())


def _loader(kind: Any) -> Any:
    """Reads a contiguous array from a flat index on, without the cost of allowing negative ones."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_element(context, builder, signature, arguments, kind), align=8)

    return intrinsic(lambda _, array, index: (kind(array, types.intp), generate))


item, load, load_line, load_long = map(_loader, (types.float64, vector, line_vector, long_vector))


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _element(context, builder, signature, arguments, value), align=8)

    return types.none(array, types.intp, value), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """A hint, which does no harm at any index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, whole = _element(context, builder, signature, arguments, types.int8), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, whole, whole, whole])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, whole(0), whole(3), whole(1)])

    return types.none(array, types.intp), generate


def _spreader(kind: VectorType) -> Any:
    """Puts one number in every place."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _like(builder, arguments[0], kind.machine)

    return intrinsic(lambda _, number: (kind(types.float64), generate))


spread, spread_line, spread_long = map(_spreader, (vector, line_vector, long_vector))


@intrinsic
def add_up(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        while half := sums.type.count // 2:
            masks = (ir.VectorType(ir.IntType(32), half)(list(range(at, at + half))) for at in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, mask) for mask in masks))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(value), generate


@intrinsic
def larger_of(_: Any, peaks: Any, values: Any) -> Any:
    """In each place. A NaN among the `values` is passed over."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *arguments[::-1])

    return values(values, values), generate


@intrinsic
def gather(_: Any, array: Any, indices: Any) -> Any:
    """A line of the numbers at a tuple of flat indices."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.Constant(line_vector.machine, None)
        for lane, index in enumerate(cgutils.unpack_tuple(builder, arguments[1])):
            number = builder.load(_element(context, builder, signature, (arguments[0], index), types.float64))
            line = builder.insert_element(line, number, ir.IntType(32)(lane))
        return line

    return line_vector(array, types.UniTuple(types.intp, LINE_WIDTH)), generate


@intrinsic
def lanes_at(_: Any, places: Any, start: Any, place: Any) -> Any:
    """A bit for each of a line of whole numbers, which says whether it is `place`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(arguments[2].type, LINE_WIDTH)
        line = builder.load(
            builder.bitcast(builder.gep(arguments[0], [arguments[1]]), kind.as_pointer()), align=8
        )
        bits = builder.icmp_signed("==", line, _like(builder, arguments[2], kind))
        return builder.zext(builder.bitcast(bits, ir.IntType(LINE_WIDTH)), arguments[2].type)

    return types.intp(types.CPointer(types.intp), types.intp, types.intp), generate


@intrinsic
def masked(_: Any, line: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low = builder.trunc(arguments[1], ir.IntType(LINE_WIDTH))
        lanes = builder.bitcast(low, ir.VectorType(ir.IntType(1), LINE_WIDTH))
        return builder.select(lanes, arguments[0], ir.Constant(line_vector.machine, None))

    return line_vector(line_vector, types.intp), generate


@intrinsic
def transpose_tile(_: Any, source: Any, reading: Any, target: Any, writing: Any) -> Any:
    """Reads LINE_WIDTH lines, and writes their transpose. Each side has a tuple of their flat indices."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def places(side: int) -> list[Any]:
            indices = cgutils.unpack_tuple(builder, arguments[side + 1])
            own = signature.replace(args=signature.args[side:])
            return [_element(context, builder, own, (arguments[side], at), line_vector) for at in indices]

        lines, half = [builder.load(place, align=8) for place in places(0)], LINE_WIDTH // 2
        zipped = [own for at in range(half) for own in (at, at + LINE_WIDTH)]
        masks = [ir.VectorType(ir.IntType(32), LINE_WIDTH)([at + up for at in zipped]) for up in (0, half)]
        for _ in range(half.bit_length()):
            lines = [builder.shuffle_vector(*lines[at::half], mask) for at in range(half) for mask in masks]
        for line, place in zip(lines, places(2), strict=True):
            builder.store(line, place, align=8)

    side = types.UniTuple(types.intp, LINE_WIDTH)
    return types.none(source, side, target, side), generate


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    """Between two vectors, or a vector and a number."""

    @type_callable(function)
    def result_type(_: Any) -> Any:
        def of(left: Any, right: Any) -> Any:
            kinds = {left, right} - {types.float64}
            return kinds.pop() if kinds in ({vector}, {line_vector}, {long_vector}) else None

        return of

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.float64)
    @lower_builtin(function, types.float64, VectorType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (_like(builder, argument, signature.return_type.machine) for argument in arguments)
        return getattr(builder, instruction)(*operands, flags=["contract"])


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
