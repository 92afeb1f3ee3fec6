"""Machine operations that Numba lacks: a number's bits, and arithmetic on four numbers at once.

Numba vectorises only long loops, and a chain's states are few. Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import types
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # callers leave out the first argument, which a type checker cannot know

WIDTH = 4
MACHINE_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("symem_vector")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, MACHINE_VECTOR)


vector = VectorType()


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def to_bits(_: Any, number: Any) -> Any:
    return types.int64(types.float64), _reinterpret


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), _reinterpret


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(_element(context, builder, signature, arguments), MACHINE_VECTOR.as_pointer())


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """The number at the flat `index` of a contiguous array, without the cost of allowing negative ones."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_element(context, builder, signature, arguments))

    return types.float64(array, types.intp), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The numbers of a contiguous array from the flat `index` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return vector(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.none(array, types.intp, vector), generate


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """One number in every place."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = ir.Constant(MACHINE_VECTOR, None)
        for place in range(WIDTH):
            result = builder.insert_element(result, arguments[0], ir.IntType(32)(place))
        return result

    return vector(types.float64), generate


@intrinsic
def add_up(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (builder.extract_element(arguments[0], ir.IntType(32)(place)) for place in range(WIDTH))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(vector), generate


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    @type_callable(function)
    def result_type(_: Any) -> Any:
        return lambda left, right: vector if left == right == vector else None

    @lower_builtin(function, VectorType, VectorType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])


_define_operator(operator.add, "fadd")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
