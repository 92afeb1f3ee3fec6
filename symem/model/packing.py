"""Many coefficients with names of their own, as one vector: b1 x1 + b2 x2 + ... = Σₘ b[m] (x1, x2, ...)[m].

A derivation with p separate unknowns has p² second derivatives. With a vector it has one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from sympy import Add, Expr, Integer, Mul, S

from symem.algebra.bounds import is_positive
from symem.algebra.conditions import truth
from symem.algebra.construct import apply, rewrite, total
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    elements,
    find,
    free_indices,
    fresh_indices,
    has_params,
    has_unknowns,
    is_call,
    range_of,
    roles,
    tensors,
)
from symem.algebra.terms import Term
from symem.model.factors import Factor, Model
from symem.runtime.layout import Variable

FEWEST_PACKED = 8  # in one sum; fewer derive quickly, and read better, under their own names
FEWEST_SUMMED = 3  # members of a vector in any other sum


def with_packed_coefficients(model: Model) -> Model:
    if len(model.of_role("param")) >= FEWEST_PACKED:
        model = _rewritten(model, _as_one_sum)
    sums = [
        node
        for factor in model.factors
        for node in find(factor.value, lambda node: node.is_Add and len(node.args) >= FEWEST_PACKED)
    ]
    for vector in dict.fromkeys(param for node in sums for param in _written_out_in(node)):
        model = _rewritten(model, partial(_in_vector, vector=vector, places={}))
    for members in (found for node in sums for found in _coefficients_in(node)):
        unpacked = [tensor for tensor in model.tensors.values() if tensor in members]
        model = _packed(model, unpacked) if len(unpacked) >= FEWEST_PACKED else model
    for node in dict.fromkeys(node for factor in model.factors for node in find(factor.value, _is_long_list)):
        listed = [cell.tensor for cell in node.operands[1:]]
        is_new = len(set(listed)) == len(listed) and all(t in model.tensors.values() for t in listed)
        model = _packed(model, listed) if is_new else model
    return model


def _as_one_sum(node: Expr) -> Expr:
    """Many coefficients in brackets, as in x (b1 u + b2 v) + ..., or as the exponents of positive data."""
    if node.is_Add:
        parts = [piece for part in node.args for piece in _multiplied_out(part)]
        is_long = len(parts) > len(node.args) and any(
            len(s) >= FEWEST_PACKED for s in _coefficients_in(Add(*parts))
        )
        return Add(*parts) if is_long else node
    powers = [
        part
        for part in Mul.make_args(node)
        if part.is_Pow and has_params(part.exp) and not has_unknowns(part.base) and is_positive(part.base)
    ]
    if len(powers) < FEWEST_PACKED:
        return node
    return node / Mul(*powers) * apply("exp", Add(*(part.exp * apply("log", part.base) for part in powers)))


def _multiplied_out(part: Expr) -> list[Expr]:
    unknown, feature = _apart(part)
    inner = unknown.operands[0] if is_call(unknown, "group") else unknown
    return (
        [piece for each in inner.args for piece in _multiplied_out(feature * each)]
        if inner.is_Add
        else [part]
    )


def _is_long_list(node: Expr) -> bool:
    """Whether it selects from many parameters that are declared alike, as x[j] @ [b0, b1, ...] does."""
    if not is_call(node, "pick") or len(cells := node.operands[1:]) < FEWEST_PACKED:
        return False
    if range_of(node.operands[0]) != len(cells) or not all(isinstance(cell, Element) for cell in cells):
        return False
    kinds = {(cell.tensor.role, cell.tensor.domain) for cell in cells}
    return kinds == {("param", cells[0].tensor.domain)} and not any(cell.indices for cell in cells)


def _written_out_in(node: Add) -> list[Tensor]:
    """The vectors whose elements a sum names one by one, as in b[0] x0 + b[1] x1 + ..."""
    cells = elements(node, lambda tensor: tensor.role == "param" and not tensor.domain.trailing_axes)
    uses = Counter(cell.tensor for cell in cells if cell.indices and cell.indices[-1].is_Integer)
    return [
        t
        for t, count in uses.items()
        if isinstance(t.shape[-1], int) and count >= max(FEWEST_PACKED, t.shape[-1] / 4)
    ]


def _apart(part: Expr) -> tuple[Expr, Expr]:
    """Its factors that hold parameters or latents, and the others: its feature."""
    number, choice = part.as_coeff_Mul()
    if is_call(choice, "if") and isinstance(choice.operands[1], Element) and choice.operands[2] == 0:
        part = number * truth(choice.operands[0]) * choice.operands[1]
    return Term(part).split(lambda factor: not roles(factor).isdisjoint(["param", "latent"]))


def _coefficients_in(node: Expr) -> Iterator[set[Tensor]]:
    """The sets of parameters that each stand in one part of a sum, in the same way."""
    uses = Counter(tensor for part in node.args for tensor in tensors(part))
    alike: dict[Expr, set[Tensor]] = {}
    for part in node.args:
        unknown, feature = _apart(part)
        own = elements(unknown, lambda tensor: tensor.role == "param" and uses[tensor] == 1)
        if len(own) == 1 and not (feature.is_number or own[0].tensor.domain.trailing_axes):
            (cell,) = own
            anyone = Tensor(Variable("#member", "param", cell.tensor.shape, cell.tensor.domain))
            alike.setdefault(unknown.xreplace({cell: anyone[cell.indices]}), set()).add(cell.tensor)
    yield from alike.values()


def _packed(model: Model, members: Sequence[Tensor]) -> Model:
    first, declarations = members[0], model.declarations
    names = (f"coefficients{number if number > 1 else ''}" for number in count(1))
    name = next(
        name for name in names if name not in (*model.tensors, *declarations.variables, *declarations.sizes)
    )
    vector = Tensor(Variable(name, "param", (*first.shape, len(members)), first.domain))
    change = partial(
        _in_vector, vector=vector, places={member: Integer(at) for at, member in enumerate(members)}
    )

    known = (vector if t == first else t for t in model.tensors.values() if t not in members[1:])
    renamed = replace(
        model,
        layout=replace(model.layout, packed=model.layout.packed | {name: tuple(m.name for m in members)}),
        tensors={tensor.name: tensor for tensor in known},
        factors=tuple(_with_priors_added(model.factors, members)),
    )
    return _rewritten(renamed, change)


def _rewritten(model: Model, change: Callable[[Expr], Expr]) -> Model:
    def moved(factors: Sequence[Factor]) -> tuple[Factor, ...]:
        return tuple(factor.mapped(lambda expr: rewrite(expr, change, has_params)) for factor in factors)

    return replace(
        model,
        factors=moved(model.factors),
        arguments=moved(model.arguments),
        unrestricted=moved(model.unrestricted),
    )


def _with_priors_added(factors: Sequence[Factor], members: Sequence[Tensor]) -> list[Factor]:
    """The priors of the members as one sum, whose parts are then alike too."""
    priors: dict[tuple[tuple[Index, ...], Expr], list[Factor]] = {}
    others: list[Factor] = []
    for factor in factors:
        is_added = factor.kind == "prior" and not tensors(factor.value).isdisjoint(members)
        (priors.setdefault((factor.plates, factor.guard), []) if is_added else others).append(factor)
    return others + [
        replace(own[0], value=Add(*(f.value for f in own)), target=None) for own in priors.values()
    ]


def _in_vector(node: Expr, vector: Tensor, places: dict[Tensor, Integer]) -> Expr:
    if isinstance(node, Element) and node.tensor in places:
        return vector[(*node.indices, places[node.tensor])]
    if is_call(node, "pick") and vector.shape == (range_of(node.operands[0]),):
        selector, *options = node.operands
        if options == [vector[(Integer(place),)] for place in range(int(vector.shape[0]))]:
            return vector[(selector,)]
    if not node.is_Add:
        return node
    (along,) = fresh_indices(vector.shape[-1:], free_indices(node))
    alike: dict[Expr, dict[Expr, tuple[Expr, Expr]]] = {}  # the place and the feature of each part
    for part in node.args:
        unknown, feature = _apart(part)
        cells = elements(unknown, vector.__eq__)
        if len(own := {cell.indices[-1] for cell in cells}) == 1 and (place := own.pop()).is_Integer:
            form = unknown.xreplace({cell: vector[(*cell.indices[:-1], along)] for cell in cells})
            alike.setdefault(form, {})[part] = place, feature
    parts = set(node.args)
    for form, found in alike.items():
        if len(found) >= FEWEST_SUMMED:
            features = [S.Zero] * int(along.size)
            for place, feature in found.values():
                features[place] += feature
            # With its number outside, x and -x share one vector of features.
            number = next(feature for feature in features if feature != 0).as_coeff_Mul()[0]
            picked = _entry([feature / number for feature in features], along)
            parts = parts - found.keys() | {number * total(form * picked, along)}
    return Add(*parts)


def _entry(features: Sequence[Expr], along: Index) -> Expr:
    """Successive lags are x[t - 1 - m], which a Gaussian chain over the gaps of x takes as one."""
    first = features[0]
    if isinstance(first, Element) and first.indices and not first.tensor.domain.finite:
        lagged = first.tensor[(first.indices[0] - along, *first.indices[1:])]
        if all(lagged.xreplace({along: Integer(place)}) == feature for place, feature in enumerate(features)):
            return lagged
    return apply("pick", along, *features)
