"""The program for a sparse precision: where each derivative of a log joint is added, and its value there."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import canonical, total
from symem.algebra.nodes import Element, Index, Tensor, call, free_indices, fresh_indices
from symem.algebra.partials import Partial, partials
from symem.algebra.terms import Term
from symem.program.compiler import Compiler
from symem.program.values import BLOCK, NONE, Value, as_value, runtime
from symem.runtime.layout import SEQUENCES, Axis, Domain, Variable

PREFIX = "#array at "
Cells = tuple[Element, ...]


def coordinates(name: str, shape: Iterable[Axis]) -> Tensor:
    """An array that a solver gives."""
    return Tensor(Variable(PREFIX + name, "saved", tuple(shape), Domain("real")))


def _key(expr: Expr) -> str:
    """The runtime remembers positions under it, for all the routines of a module."""
    return sha256(str(expr).encode()).hexdigest()[:10]


def _in_one_order(cells: Cells) -> Cells:
    return tuple(sorted(cells, key=lambda cell: str(canonical(cell)[0])))


class Triplets:
    def __init__(
        self, compiler: Compiler, unknowns: Sequence[Tensor], terms: Sequence[Term], squares: Sequence[Term]
    ) -> None:
        self.compiler, self.unknowns = compiler, unknowns
        self.first, self.second = partials(terms, unknowns, 1), partials(terms, unknowns, 2)
        self.squares = partials(squares, unknowns, 2)
        self.written: dict[Expr, Value] = {}
        self.axes = [fresh_indices(tensor.shape) for tensor in unknowns]
        forms = {
            canonical(call("cells", *_in_one_order(each.cells)))[0]: None
            for each in self.second + self.squares
        }
        shapes, weights = [*map(compiler.shape, self.axes)], [*map(self._weights, self.axes)]
        name = _key(call("system", *forms))
        self.system = compiler.held(
            "system", runtime("sparse_system", BLOCK, name, shapes, weights, len(squares))
        )
        pattern = self.system.method("with_pattern", [self._pair(form) for form in forms])
        self.system = compiler.held("system", pattern)

    def _weights(self, axes: Sequence[Index]) -> Value:
        """A row or a sequence of weight w has w copies of its own latents."""
        layout = self.compiler.model.layout
        weighted = (layout.rows, SEQUENCES) if layout.sequential else (layout.rows,)
        own = [call("weight", axis) for axis in axes if axis.size in weighted]
        return self.compiler.aligned(self.compiler.array(own[0]), axes) if own else NONE

    def _pair(self, form: Expr) -> tuple[object, ...]:
        axes = self.compiler.ordered(free_indices(form))
        return _key(form), *(self.compiler.aligned(self.positions((cell,)), axes) for cell in form.operands)

    def positions(self, cells: Cells) -> Value:
        """The places of one cell in the vector of all the unknowns, or the slots of two in the pattern."""
        compiler, (form, order) = self.compiler, canonical(call("cells", *_in_one_order(cells)))
        axes = compiler.ordered(free_indices(form))
        if form not in self.written:
            if len(cells) == 1:
                (cell,) = form.operands
                indices = [compiler.aligned(compiler.array(place), axes) for place in cell.indices]
                found = self.system.method("places", _key(form), self.unknowns.index(cell.tensor), *indices)
            else:
                found = self.system.method("slots", *self._pair(form))
            names = "_".join(cell.tensor.name.removeprefix(PREFIX) for cell in form.operands)
            self.written[form] = compiler.held(f"at_{names}", found)
        own = dict(zip(fresh_indices(index.size for index in order), order, strict=True))
        return self.written[form].on(own[axis] for axis in axes)

    def entries(self, found: Iterable[Partial]) -> Value:
        sums: dict[Cells, list[Expr]] = {}
        for cells, term in found:
            own = free_indices(Mul(*cells))
            value = total(term.body, *(index for index in term.indices if index not in own))
            sums.setdefault(_in_one_order(cells), []).append(value)
        positions = {cells: self.positions(cells) for cells, parts in sums.items() if Add(*parts) != 0}
        compiler = self.compiler
        return as_value(
            [
                (at, compiler.aligned(compiler.array(Add(*sums[cells])), at.axes))
                for cells, at in positions.items()
            ]
        )

    def slopes(self) -> Value:
        return self.entries(self.first)

    def hessian(self) -> Value:
        return self.entries(self.second)

    def of_squares(self) -> Value:
        return self.entries(self.squares)

    def bind(self, parts: Value) -> None:
        """From here on, the unknowns have these values."""
        for place, tensor in enumerate(self.unknowns):
            self.compiler.arrays[tensor] = self.compiler.held(tensor.name.removeprefix(PREFIX), parts[place])

    def function(self, hint: str, write: Callable[[], Value]) -> Value:
        point = self.compiler.argument("point")
        with self.compiler.nested(hint, point) as region:
            self.bind(point)
            region.result = write()
        return region.name

    def traces(self, solver: Value, second: Iterable[Partial]) -> list[Term]:
        """Half of each second derivative, times the covariance of its two cells."""
        compiler = self.compiler

        def covariance(cells: Cells) -> Expr:
            slots = self.positions(cells)
            array = solver.method("covariance", slots)
            if array not in compiler.written:
                compiler.written[array] = compiler.held("covariance", array)
            return compiler.named(compiler.written[array].on(slots.axes))

        known: dict[Cells, Expr] = {}
        found = [Partial(_in_one_order(cells), term) for cells, term in second]
        for cells, _ in found:
            known[cells] = known.get(cells) or covariance(cells)
        return self._times(found, lambda cells: known[cells] / 2)

    def along(self, shifts: Value) -> list[Term]:
        """The derivative in the direction of the shifts."""
        arrays = {
            tensor: self.compiler.named(shifts[place].on(axes)).tensor
            for place, (tensor, axes) in enumerate(zip(self.unknowns, self.axes, strict=True))
        }
        return self._times(self.first, lambda cells: arrays[cells[0].tensor][cells[0].indices])

    def _times(self, found: Iterable[Partial], multiplier: Callable[[Cells], Expr]) -> list[Term]:
        """Derivatives that differ only in their cells become one term."""
        sums: dict[Term, Expr] = {}
        for cells, term in found:
            number, body = term.body.as_coeff_Mul()
            key = Term(body, term.indices)
            sums[key] = sums.get(key, S.Zero) + number * multiplier(cells)
        return [
            Term(term.body * (call("group", each) if each.is_Add else each), term.indices)
            for term, each in sums.items()
        ]
