"""Indexed expressions to NumPy: functions broadcast, sums contract, indicators gather or scatter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_letters

from sympy import Add, Expr, Mul, S, pi

from symem.algebra.construct import apply, canonical, opened, size_value, substitute, total
from symem.algebra.nodes import (
    CONDITIONS,
    Binder,
    Call,
    Element,
    Index,
    Size,
    Tensor,
    call,
    free_indices,
    fresh_indices,
    has_params,
    is_call,
    is_local,
    range_of,
    walk,
)
from symem.codegen.program import Operand
from symem.codegen.routine import Routine
from symem.model.factors import Model
from symem.runtime.layout import SEQUENCES, Domain, Variable

TEMPLATES = {
    **{name: f"np.{name}({{}})" for name in ("exp", "abs", "sin", "cos", "sign", "floor")},
    **{name: f"{name}({{}})" for name in ("softplus", "sigmoid")},
    **{name: f"{name}({{}}, {{}})" for name in ("log_besseli", "bessel_ratio", "log_rising")},
    **{name: f"np.{name}({{}}, {{}})" for name in ("mod", "fmax", "fmin")},
    "log": "safe_log({})",
    "log1p": "safe_log1p({})",
    "lgamma": "special.gammaln({})",
    "polygamma": "special.polygamma({}, {})",
    "digamma": "special.digamma({})",
    "besseli": "special.iv({}, {})",
    "Phi": "special.ndtr({})",
    "log_Phi": "special.log_ndtr({})",
    "mills": "mills_ratio({})",
    # Their first operand is a condition.
    "if": "np.where({}, {}, {})",
    "only_if": "np.where({}, {}, np.nan)",
    "require": "np.where({}, 0.0, LOG_ZERO)",
}
TESTS = {
    "eq": "{} == {}",
    "ne": "{} != {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "agrees": "({0} == {1}) | np.isnan({1})",
    "not": "np.logical_not({})",
    "or": "{} | {}",
}
MARKS = ("row", "unseen", "beside")
BRACKETS = ("group", "level", "frozen", "seen")


class Compiler(Routine):
    def __init__(self, model: Model, data: str = "data") -> None:
        super().__init__(model, data)
        self.values: dict[Expr, Operand] = {}
        self.templates = dict(TEMPLATES)
        self.factorised: dict[Expr, Operand] = {}
        self.written: dict[str, Operand] = {}
        self.remembered += [self.values, self.factorised, self.written]

    def array(self, expr: Expr) -> Operand:
        """The value, with an axis for each free index on which it depends."""
        if expr.is_number:
            return Operand(_number(expr))
        if is_call(expr, *BRACKETS):
            return self.array(expr.operands[0])
        if is_call(expr, *MARKS):
            return Operand("1")
        form, indices = canonical(expr)
        if form not in self.values:
            self.values[form] = _relabelled(self._compiled(expr), indices, _standard(indices))
        return _relabelled(self.values[form], _standard(indices), indices)

    def _compiled(self, expr: Expr) -> Operand:
        if isinstance(expr, Index):
            return self.call("index", "np.arange", [self.size(expr.size)], [expr])
        if isinstance(expr, Size):
            return self.size(expr.name)
        if isinstance(expr, Element):
            return self._element(expr)
        if isinstance(expr, Binder):
            return self._bound(expr)
        if isinstance(expr, Call):
            return self._called(expr)
        if expr.is_Add:
            return self._sum(expr)
        if expr.is_Mul or expr.exp.is_number and expr.exp < 0:
            return self._product(expr)
        if expr.exp == S.Half:
            return self.broadcast("root", "np.sqrt({})", [self.array(expr.base)])
        template = "{} ** {}" if expr.exp.is_Integer else "np.float_power({}, {})"
        return self.broadcast("power", template, [self.array(expr.base), self.array(expr.exp)])

    def broadcast(self, hint: str, template: str, operands: Sequence[Operand]) -> Operand:
        axes = self.ordered(axis for operand in operands for axis in operand.axes)
        code = template.format(*(self.aligned(operand, axes).code for operand in operands))
        if code not in self.written:
            self.written[code] = self.emit(hint, code, operands, axes)
        return replace(self.written[code], axes=axes)

    def condition(self, expr: Expr) -> Operand:
        if expr.is_Mul:
            return self.broadcast(
                "holds", " & ".join(["{}"] * len(expr.args)), [*map(self.condition, expr.args)]
            )
        if not is_call(expr, *TESTS):
            return self.broadcast("holds", "{} != 0", [self.array(expr)])
        compile_operand = self.condition if expr.name in ("not", "or") else self.array
        return self.broadcast("holds", TESTS[expr.name], [*map(compile_operand, expr.operands)])

    def _called(self, expr: Call) -> Operand:
        name, operands = expr.name, expr.operands
        if name in TESTS:
            return self.broadcast("indicator", "1.0 * {}", [self.condition(expr)])
        if name in ("position", "length", "weight"):
            size = range_of(operands[0]) or self.model.layout.rows or 0
            attribute = "#sequence_weight" if size == SEQUENCES else f"#{name}"
            return self._element(Tensor(Variable(attribute, "data", (size,), Domain("real")))[operands])
        if name in ("inv", "logdet"):
            return self._of_matrix(expr)
        if name == "pick":
            options = ", ".join(["{}"] * (len(operands) - 1))
            return self.broadcast("picked", f"pick({{}}, {options})", [*map(self.array, operands)])
        if name == "log" and operands[0].as_coeff_Add()[0] == 1:
            name, operands = "log1p", (operands[0] - 1,)
        if name == "log" and operands[0].is_number and operands[0] > 0:
            return Operand(f"math.log({_number(operands[0])})")
        if name == "polygamma" and operands[0] == 0:
            name, operands = "digamma", operands[1:]
        first = self.condition if name in ("if", "only_if", "require") else self.array
        arrays = [first(operands[0]), *map(self.array, operands[1:])]
        return self.broadcast(_hint(name, expr), self.templates[name], arrays)

    def _of_matrix(self, expr: Call) -> Operand:
        matrix = expr.operands[0]
        form, indices = canonical(matrix)
        body, axes = opened(matrix)
        if form not in self.factorised:
            batch = self.ordered(indices)
            full = self.full(self.array(body), (*batch, *axes))
            hints = [_hint("inv", matrix), _hint("logdet", matrix)]
            inverse, logdet = self.program.assign(hints, f"inverse_and_logdet({full.code})", [full])
            for key, result in ((form, inverse), (call("logdet", form), logdet)):
                self.factorised[key] = _relabelled(replace(result, axes=batch), indices, _standard(indices))
        known = self.factorised[form if expr.name == "inv" else call("logdet", form)]
        batch = _relabelled(known, _standard(indices), indices).axes
        if expr.name == "logdet":
            return replace(known, axes=batch)
        return self.array(self.named(replace(known, axes=batch + axes)).tensor[(*batch, *expr.operands[1:])])

    def _element(self, element: Element) -> Operand:
        array, order = self.source(element.tensor), self.storage(element.tensor)
        places = [element.indices[axis] for axis in order]
        slots = [str(place) if place.is_Integer and place >= 0 else ":" for place in places]
        sizes = [element.tensor.shape[axis] for axis, slot in zip(order, slots, strict=True) if slot == ":"]
        places = [place for place, slot in zip(places, slots, strict=True) if slot == ":"]
        while slots[-1:] == [":"]:
            slots.pop()
        array = replace(array, code=array.code + (f"[{', '.join(slots)}]" if slots else ""))
        computed = [
            axis
            for axis, place in enumerate(places)
            if not isinstance(place, Index) or place.size != sizes[axis] or place in places[:axis]
        ]
        if not computed:
            return replace(array, axes=tuple(places))
        hint, axis = _hint("at", element), computed[0]
        if all(
            isinstance(place, Index) and place.size == size for place, size in zip(places, sizes, strict=True)
        ):
            axes, letters = self.ordered(places), _letters(self.ordered(places), self.model.layout.rows)
            diagonal = "->".join("".join(letters[index] for index in side) for side in (places, axes))
            return self.call(_hint("diagonal", element), "np.einsum", [Operand(repr(diagonal)), array], axes)
        if len(computed) == 1 and free_indices(places[axis]).isdisjoint(places[:axis] + places[axis + 1 :]):
            index = self.array(places[axis])
            axes = (*places[:axis], *index.axes, *places[axis + 1 :])
            return self.call(hint, "take", [array, index, Operand(str(axis))], axes)
        template = f"gather({array.code}, {', '.join(['{}'] * len(places))})"
        return self.broadcast(hint, template, [*map(self.array, places), replace(array, axes=())])

    def _sum(self, expr: Add) -> Operand:
        parts = [(bool(part.as_coeff_Mul()[0] < 0), part) for part in expr.args]
        signed = [(negative, self.array(-part if negative else part)) for negative, part in parts]
        early = [part for (_, part), (_, o) in zip(parts, signed, strict=True) if o.depth == 0]
        if 1 < len(early) < len(parts):
            return self.array(self.named(self.array(Add(*early))) + expr - Add(*early))
        signed.sort(key=lambda item: (item[0], -len(item[1].axes)))
        template = " ".join(("- {}" if negative else "+ {}") for negative, _ in signed).removeprefix("+ ")
        return self.broadcast(
            _hint("gap" if signed[-1][0] else "sum", expr), template, [operand for _, operand in signed]
        )

    def _product(self, expr: Expr) -> Operand:
        factors = _guarded([factor for factor in Mul.make_args(expr) if not is_call(factor, *MARKS)])
        return self._multiplied([self._factor(factor) for factor in factors], _hint("term", expr))

    def _factor(self, factor: Expr) -> tuple[Operand, bool]:
        """The array, and whether it divides."""
        base, exponent = factor.as_base_exp()
        divides = not factor.is_number and exponent.is_number and exponent < 0
        return self.array(base**-exponent if divides else factor), bool(divides)

    def _multiplied(self, factors: Sequence[tuple[Operand, bool]], hint: str) -> Operand:
        """What is known earlier, or is smaller, is multiplied first."""
        factors = sorted(factors, key=lambda item: (item[0].depth, item[1], len(item[0].axes)))
        early = [item for item in factors if item[0].depth == 0]
        if 1 < len(early) < len(factors):
            factors = [(self._multiplied(early, hint), False), *factors[len(early) :]]
        if not factors or (len(factors) == 1 and not factors[0][1]):
            return factors[0][0] if factors else Operand("1")
        template = " ".join("/ {}" if divides else "* {}" for _, divides in factors)
        operands = [operand for operand, _ in factors]
        if operands[0].code == "(-1)" and not factors[1][1]:
            return self.broadcast(hint, "-" + template[7:], operands[1:])
        return self.broadcast(hint, template[2:] if template[0] == "*" else f"1 {template}", operands)

    def _bound(self, expr: Binder) -> Operand:
        body, indices = opened(expr)
        if expr.name == "total":
            return self._total(body, indices)
        operand = self.array(body)
        rest = self.ordered(axis for axis in operand.axes if axis not in indices)
        if expr.name == "mean":
            return self.call("centre", "typical", [self.full(operand, (*rest, *indices))], rest)
        return self.call("log_total", "log_sum_exp", [self.full(operand, (*indices, *rest))], rest)

    def _total(self, body: Expr, indices: tuple[Index, ...]) -> Operand:
        factors = [factor for factor in Mul.make_args(body) if not is_call(factor, *MARKS)]
        selectors = [f for f in factors if is_call(f, "eq") and _selects(*f.operands)]
        for selector in selectors:
            place, index = selector.operands
            if index in indices:
                rest = self._at(index, place, [factor for factor in factors if factor != selector])
                return self.array(
                    total(rest * self._anchor(place, indices), *(i for i in indices if i != index))
                )
        scatters = [s for s in selectors if not free_indices(s.operands[0]).isdisjoint(indices)]
        if scatters:
            return self._scattered(factors, scatters, indices)
        return self._contracted([*map(self._factor, _guarded(factors))], indices, _hint("total", body))

    def _anchor(self, place: Expr, indices: Sequence[Index]) -> Expr:
        """A mark that keeps the rows in a sum, even if no factor is left that has them."""
        return call(
            "row",
            *(
                index
                for index in indices
                if index.size in self.model.split_axes and index in free_indices(place)
            ),
        )

    def _at(self, index: Index, place: Expr, factors: Sequence[Expr]) -> Expr:
        """The product at `index = place`. What is free of the rows is tabulated once, and looked up."""
        tables = [f for f in factors if index in free_indices(f) and not is_local(f)]
        product = Mul(*(factor for factor in factors if factor not in tables))
        for table in tables:
            product *= table if isinstance(table, Element) else self.named(self.array(table))
        if range_of(place) != index.size:
            inside = apply("le", 0, place) * apply("lt", place, size_value(index.size))
            product *= inside * apply("eq", apply("floor", place), place)
        return substitute(product, {index: place})

    def _scattered(
        self, factors: Sequence[Expr], selectors: Sequence[Call], summed: Sequence[Index]
    ) -> Operand:
        places = dict(selector.operands[::-1] for selector in selectors)
        rest = Mul(
            *(f for f in factors if not is_call(f, "eq") or places.get(f.operands[1]) != f.operands[0])
        )
        for index, place in places.items():
            rest = self._at(index, place, Mul.make_args(rest))
        cells = self.ordered(axis for place in places.values() for axis in free_indices(place))
        places |= {axis: axis for axis in cells if axis not in summed}
        values = self.array(total(rest, *(index for index in summed if index not in cells)))
        lead, targets = self.ordered(axis for axis in values.axes if axis not in cells), self.ordered(places)
        indices = self.literal([self.aligned(self.array(places[target]), cells) for target in targets])
        arguments = [self.aligned(values, (*lead, *cells)), indices, self.shape(targets)]
        return self.call("counts", "scatter_add", arguments, (*lead, *targets))

    def _contracted(self, factors: list[tuple[Operand, bool]], summed: Sequence[Index], hint: str) -> Operand:
        inner = [item for item in factors if not set(item[0].axes).isdisjoint(summed)]
        outer = [item for item in factors if item not in inner]
        outer += [(self.size(i.size), False) for i in summed if not any(i in item[0].axes for item in inner)]
        groups: list[list[tuple[Operand, bool]]] = []
        for item in sorted(inner, key=lambda item: -len(item[0].axes)):
            if home := next((group for group in groups if _joins(item[0], group[0][0])), None):
                home.append(item)
            else:
                groups.append([item])
        early = [group for group in groups if group[0][0].depth == 0]
        if early and any(group[0][0].depth for group in groups):
            moved = [i for i in outer if i[0].depth == 0 and set(i[0].axes) <= set(early[0][0][0].axes)]
            early[0] += moved
            outer = [item for item in outer if item not in moved]
        operands = [self._multiplied(group, "factor") for group in groups]
        return self._multiplied(
            [(self._einsum(operands, summed, hint), False)] * bool(operands) + outer, hint
        )

    def _einsum(self, operands: Sequence[Operand], summed: Sequence[Index], hint: str) -> Operand:
        every = self.ordered(axis for operand in operands for axis in operand.axes)
        axes = tuple(axis for axis in every if axis not in summed)
        if len(operands) == 1:
            (only,) = operands
            over = tuple(place for place, axis in enumerate(only.axes) if axis in summed)
            which = "" if not axes else str(over[0] if len(over) == 1 else over)
            return self.emit(hint, f"{only.code}.sum({which})", operands, [a for a in only.axes if a in axes])
        if len(operands) == 2 and len(every) == len(axes) + 1 and all(len(o.axes) <= 2 for o in operands):
            left, right = sorted(operands, key=lambda operand: not set(operand.axes) & set(axes[:1]))
            shared = [axis for axis in left.axes if axis in right.axes]
            if len(shared) == 1 and shared[0] in summed:
                left = self.aligned(left, [axis for axis in axes if axis in left.axes] + shared)
                right = self.aligned(right, shared + [axis for axis in axes if axis in right.axes])
                return self.emit(hint, f"{left.code} @ {right.code}", operands, axes)
        letters = _letters(every, self.model.layout.rows)
        spelt = [
            "".join(letters[axis] for axis in own) for own in (*(operand.axes for operand in operands), axes)
        ]
        return self.call(
            hint, "contract", [Operand(repr(f"{','.join(spelt[:-1])}->{spelt[-1]}")), *operands], axes
        )


def _standard(indices: Sequence[Index]) -> tuple[Index, ...]:
    """The names that a canonical form has for the indices."""
    return fresh_indices(index.size for index in indices)


def _relabelled(operand: Operand, old: Sequence[Index], new: Sequence[Index]) -> Operand:
    return replace(operand, axes=tuple(new[old.index(axis)] for axis in operand.axes))


def _joins(operand: Operand, other: Operand) -> bool:
    """Whether to multiply the two before they are contracted: it costs less, or is done less often."""
    same_stage = (operand.depth, operand.varies) == (
        other.depth,
        other.varies,
    ) or operand.depth == other.depth == 0
    smaller = set(operand.axes) <= set(other.axes)
    return same_stage and smaller and not (operand.depth and operand.varies)


def _letters(axes: Sequence[Index], rows: object) -> dict[Index, str]:
    letters: dict[Index, str] = {}
    for axis in axes:
        initial = str(axis.size)[0].lower()
        wishes = "j" * (axis.size == rows) + initial * (initial in ascii_letters) + ascii_letters
        letters[axis] = next(letter for letter in wishes if letter not in letters.values())
    return letters


def _selects(place: Expr, index: Expr) -> bool:
    return isinstance(index, Index) and is_local(place) and index not in free_indices(place)


def _guarded(factors: Sequence[Expr]) -> list[Expr]:
    """A branch that is not taken is not evaluated: where a condition fails, a factor need not be a number."""
    conditions = [factor for factor in factors if is_call(factor, *CONDITIONS)]
    risky = [factor for factor in factors if factor not in conditions and _may_fail(factor)]
    if not conditions or not risky:
        return list(factors)
    reach = frozenset().union(*map(free_indices, risky))
    near = [
        c for c in conditions if free_indices(c) <= reach and (is_local(c) or any(map(has_params, risky)))
    ]
    if not near:
        return list(factors)
    rest = [factor for factor in factors if factor not in near and factor not in risky]
    return [*rest, *(call("if", Mul(*near), factor, S.Zero) for factor in risky)]


def _may_fail(factor: Expr) -> bool:
    def is_partial(node: Expr) -> bool:
        whole_power = node.is_Pow and node.exp.is_Integer and node.exp > 0
        return is_call(node, "log", "lgamma", "exp", "inv", "logdet", "polygamma") or (
            node.is_Pow and not whole_power
        )

    return not is_call(factor, "require") and any(
        is_partial(n) and (is_local(n) or free_indices(n)) for n in walk(factor)
    )


def _number(value: Expr) -> str:
    if value.is_Integer and abs(value) < 2**53:
        code = str(int(value))
    elif value.as_coeff_Mul()[1] == pi and value.as_coeff_Mul()[0].is_Integer:
        code = "math.pi" if value == pi else f"{value / pi} * math.pi"
    else:
        code = {S.Infinity: "np.inf", -S.Infinity: "-np.inf"}.get(value) or repr(float(value))
    return f"({code})" if code[0] == "-" or " " in code else code


def _hint(operation: str, expr: Expr) -> str:
    """A name for a temporary: what is done, and to the first variable of the spec in it."""
    names = (node.name for node in walk(expr) if isinstance(node, Tensor) and not node.name.startswith("#"))
    return f"{operation}_{next(names, '')}"
