"""The functions of the spec language, on values."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr, Float, Integer, Mul, Rational, S, pi

from symem.algebra.bounds import is_nonnegative
from symem.algebra.construct import apply, bind, size_value, substitute, total
from symem.algebra.functions import function, named
from symem.algebra.nodes import Index, Size, has_unknowns
from symem.errors import Span, SpecError
from symem.model.values import Arithmetic, Value, described
from symem.runtime.axes import offset_axis

LARGEST_NUMBER, LARGEST_EXPONENT = 1e300, 1000
ELEMENTWISE = {name: function(name).operands for name in named(lambda entry: entry.operands)}
# The number of axes that the one argument may have.
OF_ARRAYS = {
    **dict.fromkeys(["softmax", "normalize", "sum", "prod", "len"], (1,)),
    **dict.fromkeys(["inv", "logdet", "trace"], (2,)),
    "diag": (1, 2),
    "eye": (0,),
}
FUNCTIONS = {**ELEMENTWISE, **dict.fromkeys([*OF_ARRAYS, "sqrt"], 1)}


def power(base: Expr, exponent: Expr, span: Span) -> Expr:
    if exponent.is_number and abs(exponent) > LARGEST_EXPONENT:
        raise too_large(span)
    if base.is_number and exponent.is_Rational and exponent.q > 2 and base > 0:
        return Rational(str(Float(base, 17) ** exponent))  # an exact root could take any time
    return base**exponent


def too_large(span: Span) -> SpecError:
    limits = f"the limits are {LARGEST_NUMBER:g} for a number and {LARGEST_EXPONENT} for an exponent"
    return SpecError("this number is too large", f"{limits}; change the units, or work with logarithms", span)


def product_over(body: Expr, index: Index, within: Expr = S.One) -> Expr:
    """Through logarithms, so that the logarithm of a product is a sum."""
    if is_nonnegative(body):
        return apply("exp", total(within * apply("log", body), index))
    if has_unknowns(body) and isinstance(index.size, int):
        factor = apply("if", within, body, 1)
        return Mul(*(substitute(factor, {index: Integer(place)}) for place in range(index.size)))
    negatives = total(within * (1 - apply("sign", body)), index) / 2
    return apply("cos", pi * negatives) * product_over(apply("abs", body), index, within)


def call_function(arithmetic: Arithmetic, name: str, arguments: Sequence[Value], span: Span) -> Value:
    if name == "sqrt":
        return arithmetic.elementwise(lambda x: x**S.Half, arguments, span)
    if name in ELEMENTWISE:
        return arithmetic.elementwise(lambda *operands: apply(name, *operands), arguments, span)
    (value,) = arguments
    if len(value.axes) not in OF_ARRAYS[name] or len(set(value.shape)) > 1:
        wanted = ("a size", "a vector", "a square matrix")[OF_ARRAYS[name][0]]
        raise SpecError(f"{name} takes {wanted}, not {described(value.shape)}", f"give it {wanted}", span)
    if name == "eye":
        offset, named = value.expr.as_coeff_Add()
        if not (
            (isinstance(named, Size) and offset.is_Integer) or (value.expr.is_Integer and value.expr > 0)
        ):
            raise SpecError("eye takes a size", "write eye(d) or eye(2)", span)
        size = offset_axis(named.name, int(offset)) if isinstance(named, Size) else int(value.expr)
        return arithmetic.build((size, size), lambda a, b: apply("eq", a, b))
    if len(value.axes) == 1:
        return _of_vector(arithmetic, name, value)
    if name == "diag":
        return arithmetic.build(value.shape[:1], lambda a: value.at(a, a))
    if name == "trace":
        return Value(total(value.at(value.axes[0], value.axes[0]), value.axes[0]))
    matrix = bind("matrix", value.expr, value.axes)
    if name == "logdet":
        return Value(apply("logdet", matrix))
    return arithmetic.build(value.shape, lambda a, b: apply("inv", matrix, a, b))


def _of_vector(arithmetic: Arithmetic, name: str, vector: Value) -> Value:
    if name == "diag":
        return arithmetic.build(vector.shape * 2, lambda a, b: apply("eq", a, b) * vector.at(a))
    if name == "softmax":
        return Value(apply("exp", vector.expr - bind("logsumexp", vector.expr, vector.axes)), vector.axes)
    if name == "normalize":
        return Value(vector.expr / total(vector.expr, *vector.axes), vector.axes)
    if name == "len":
        return Value(size_value(vector.shape[0]))
    if name == "prod":
        return Value(product_over(vector.expr, *vector.axes))
    return Value(total(vector.expr, *vector.axes))
