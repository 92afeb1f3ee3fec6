"""Which axes of the parameters run over the states of which finite latents."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from sympy import Expr

from symem.algebra.nodes import Binder, Element, Index, Tensor, is_call, roles
from symem.model.factors import Factor, Model
from symem.runtime.symmetries import Labelling


def find_labellings(model: Model, factors: Sequence[Factor]) -> tuple[Labelling, ...]:
    links = Links()
    for factor in factors:
        scope = {plate: object() for plate in factor.plates}
        for part in factor.parts:
            links.read(part, scope)
    families: dict[Hashable, list[Tensor]] = {}
    for latent in model.of_role("latent"):
        if latent.domain.finite:
            families.setdefault(links.root(latent.name), []).append(latent)
    return tuple(_labelling(model, factors, links, latents) for latents in families.values())


class Links:
    """Disjoint sets of what is numbered alike: axes as (name, axis), values by name, and indices."""

    def __init__(self) -> None:
        self.leaders: dict[Hashable, Hashable] = {}

    def root(self, member: Hashable) -> Hashable:
        while member in self.leaders:
            member = self.leaders[member]
        return member

    def join(self, first: Hashable, second: Hashable) -> None:
        if None not in (first, second) and self.root(first) != self.root(second):
            self.leaders[self.root(first)] = self.root(second)

    def read(self, expr: Expr, scope: Mapping[Index, Hashable]) -> None:
        def member(place: Expr) -> Hashable:
            is_code = isinstance(place, Element) and place.tensor.domain.finite
            return place.tensor.name if is_code else scope.get(place)

        if isinstance(expr, Binder):
            scope = {**scope, **{index: object() for index in expr.indices}}
        elif isinstance(expr, Element) and expr.tensor.role in ("param", "latent"):
            for axis, place in enumerate(expr.indices):
                self.join((expr.tensor.name, axis), member(place))
        elif is_call(expr, "eq") and roles(expr) == {"latent"}:
            self.join(*map(member, expr.operands))
        for child in expr.args:
            self.read(child, scope)

    def axes(self, tensor: Tensor, member: Hashable) -> tuple[int, ...]:
        root = self.root(member)
        return tuple(axis for axis in range(len(tensor.shape)) if self.root((tensor.name, axis)) == root)


def _labelling(model: Model, factors: Sequence[Factor], links: Links, latents: Sequence[Tensor]) -> Labelling:
    first, size = latents[0], latents[0].domain.size
    axes = {}
    for param in model.of_role("param"):
        own = {axis for axis in links.axes(param, first.name) if param.shape[axis] == size}
        if param.domain.symmetric and own & (last := {len(param.shape) - 2, len(param.shape) - 1}):
            own |= last
        if own:
            axes[param] = tuple(sorted(own))
    observed = [
        (latent.name, factor.target.tensor.name)
        for factor in factors
        for latent in latents
        if factor.kind == "draw" and factor.target is not None and factor.reads(latent)
        if factor.target.tensor.name in model.layout.observed and factor.target.tensor.domain.discrete
    ]
    candidates: dict[Hashable, tuple[str, int | None]] = {
        name: (name, None) for name, tensor in model.tensors.items() if tensor.domain.finite
    }
    added = len(first.shape) - len(model.layout.variables[first.name].shape)  # the axis of sequences
    for axis, length in enumerate(first.shape):
        if length not in model.split_axes:
            candidates[first.name, axis] = first.name, axis - added
    parents = {
        links.root(member): parent
        for member, parent in candidates.items()
        if axes and links.root(member) != links.root(first.name)
        if all(len(links.axes(param, member)) == 1 for param in axes)
    }
    return Labelling(
        tuple(latent.name for latent in latents),
        {param.name: own for param, own in axes.items()},
        tuple(dict.fromkeys(observed)),
        tuple(parents.values()),
        {param.name: tuple(links.axes(param, each)[0] for each in parents) for param in axes if parents},
    )
