"""The nodes that symem adds to SymPy's sums, products and powers, and questions about them.

SymPy's own `Sum`, `Indexed` and matrix expressions are unsound under differentiation, and its functions
rewrite themselves, so these nodes are inert. `construct` builds and simplifies them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any

from sympy import AtomicExpr, Expr, Mul
from sympy.core.symbol import Str

from symem.runtime.layout import Axis, Domain, Variable

remembered = lru_cache(maxsize=1 << 16)

SERIALS = 10**6  # of each use: more than the limits on a spec can take
SYMMETRIC = "symmetric"  # the kind of domain of an array whose last two indices are kept in order
CONDITIONS = frozenset({"eq", "ne", "lt", "le", "not", "or"})


class Serial(IntEnum):
    """The first serial number of each use of indices. Ranges are disjoint, and indices sort in this order."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count * SERIALS

    FREE = auto()  # those of terms; the axes of an array that is being lowered count down from here
    FEATURE = auto()  # the axes of a stacked feature
    KALMAN = auto()  # of the printed recursions
    NORMAL_AXIS = auto()  # the row and the column of a printed normal vector
    UNIT = auto()  # the row, group or sequence that has a log-likelihood
    LABEL = auto()  # the value whose posterior probability is reported
    SO_FAR = auto()  # the last row that a filter has seen
    STEP = auto()  # within a window
    COORDINATE = auto()  # of a printed Gaussian latent
    PRINTED_STATE = auto()
    WEIGHT_STATE = auto()  # in the printed definition of a weight
    SUMMED_STATE = auto()
    PLATE = auto()  # a node's plates, and then the axes of its latents
    LOCATION = auto()  # in place of a latent or a covariate that picks a parameter
    STATE = auto()  # of an enumerated latent in generated code
    BOUND = auto()


class Leaf(AtomicExpr):
    is_commutative = True
    is_number = False
    key: tuple[Any, ...]

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.key

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self.key == other.key)

    __hash__ = AtomicExpr.__hash__


class Index(Leaf):
    """Runs over `range(size)`."""

    size: Axis
    serial: int

    @staticmethod  # type: ignore[misc]
    @remembered
    def __new__(cls, size: Axis, serial: int) -> Index:
        self = AtomicExpr.__new__(cls)
        self.size, self.serial, self.key = size, serial, (str(size), serial)
        return self

    def _sympystr(self, printer: Any) -> str:
        return f"{self.size}_{self.serial}"


class Size(Leaf):
    """A named size, as a number."""

    name: str

    def __new__(cls, name: str) -> Size:
        self = AtomicExpr.__new__(cls)
        self.name, self.key = name, (name,)
        return self

    def _sympystr(self, printer: Any) -> str:
        return self.name


class Tensor(Leaf):
    """An array: a variable of the spec, a table of numbers (with `values`), or one that a stage adds.

    Roles of the spec: `param`, `latent`, `data`, and `constant` for data that does not come by rows.
    """

    name: str
    role: str
    shape: tuple[Axis, ...]
    domain: Domain
    values: Any

    def __new__(cls, variable: Variable, values: Any = None) -> Tensor:
        self = AtomicExpr.__new__(cls)
        self.name, self.role, self.shape = variable.name, variable.role, variable.shape
        self.domain, self.values = variable.domain, values
        self.key = (variable.name, repr((variable, values)))
        return self

    def __getitem__(self, indices: Any) -> Element:
        return Element(self, *(indices if isinstance(indices, tuple) else (indices,)))

    __iter__ = None  # `__getitem__` alone would make SymPy take a tensor for an endless sequence

    def _sympystr(self, printer: Any) -> str:
        return self.name


class Compound(Expr):
    is_commutative = True
    is_number = False

    @staticmethod  # type: ignore[misc]
    @lru_cache(maxsize=1 << 16, typed=True)
    def __new__(cls, *args: Any) -> Any:
        """Equal nodes are mostly one object, which is hashed once and compared at a glance."""
        return Expr.__new__(cls, *args)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._args == other._args)

    __hash__ = Expr.__hash__


class Element(Compound):
    """`tensor[indices]`: always a scalar."""

    @property
    def tensor(self) -> Tensor:
        return self._args[0]

    @property
    def indices(self) -> tuple[Expr, ...]:
        return self._args[1:]

    def _sympystr(self, printer: Any) -> str:
        return self.tensor.name + (str(list(self.indices)) if self.indices else "")


class Call(Compound):
    """A function of scalars. A condition is a function whose value is 0 or 1."""

    @property
    def name(self) -> str:
        return self._args[0].name

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self._args[1:]

    def _sympystr(self, printer: Any) -> str:
        return f"{self.name}({', '.join(map(str, self.operands))})"


class Binder(Compound):
    """`total`, `logsumexp` or `matrix` of `body` over indices that are bound within it."""

    @property
    def name(self) -> str:
        return self._args[0].name

    @property
    def body(self) -> Expr:
        return self._args[1]

    @property
    def indices(self) -> tuple[Index, ...]:
        return self._args[2:]

    def _sympystr(self, printer: Any) -> str:
        return f"{self.name}{list(self.indices)}({self.body})"


@remembered
def label(name: str) -> Str:
    """One object for each name, so that comparing two is quick."""
    return Str(name)


def call(name: str, *operands: Expr) -> Call:
    """The call as it stands; `construct.apply` simplifies."""
    return Call(label(name), *operands)


def is_call(expr: Expr, *names: str) -> bool:
    return isinstance(expr, (Call, Binder)) and expr._args[0].name in names


def is_a_vector(expr: Expr) -> bool:
    """Whether it is the entry of a list at an index that runs over the whole list, and is in no item."""
    if not is_call(expr, "pick"):
        return False
    place, *items = expr.operands
    return (
        isinstance(place, Index)
        and place.size == len(items)
        and not any(place in free_indices(i) for i in items)
    )


def is_condition(expr: Expr) -> bool:
    return all(factor == 1 or is_call(factor, *CONDITIONS, "seen") for factor in Mul.make_args(expr))


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, parents first."""
    yield expr
    for child in expr.args:
        yield from walk(child)


@remembered
def nodes_in(expr: Expr) -> tuple[Expr, ...]:
    """Each distinct node once, parents first."""
    return (expr, *dict.fromkeys(node for child in expr.args for node in nodes_in(child)))


def find(expr: Expr, wanted: Callable[[Expr], bool]) -> list[Any]:
    """The distinct nodes that are `wanted`, in an order that no hash seed changes."""
    return list(filter(wanted, nodes_in(expr)))


def find_calls(expr: Expr, *names: str) -> list[Any]:
    return find(expr, lambda node: is_call(node, *names))


def elements(expr: Expr, of: Callable[[Tensor], bool] = bool) -> list[Element]:
    """The distinct elements of the tensors that pass `of`; by default, of all."""
    return [element for element in _elements(expr) if of(element.tensor)]


@remembered
def _elements(expr: Expr) -> tuple[Element, ...]:
    inner = dict.fromkeys(element for child in expr.args for element in _elements(child))
    return (expr, *inner) if isinstance(expr, Element) else tuple(inner)


@remembered
def free_indices(expr: Expr) -> frozenset[Index]:
    if isinstance(expr, Index):
        return frozenset([expr])
    inner = frozenset().union(*map(free_indices, expr.args))
    return inner.difference(expr.indices) if isinstance(expr, Binder) else inner


@remembered
def tensors(expr: Expr) -> frozenset[Tensor]:
    return frozenset(element.tensor for element in _elements(expr))


@remembered
def calls(expr: Expr) -> frozenset[str]:
    own = [expr.name] if isinstance(expr, Call | Binder) else []
    return frozenset(own).union(*map(calls, expr.args))


@remembered
def node_count(expr: Expr) -> int:
    return 1 + sum(map(node_count, expr.args))


@remembered
def nesting(expr: Expr) -> int:
    return 1 + max(map(nesting, expr.args), default=0)


@remembered
def roles(expr: Expr) -> frozenset[str]:
    return frozenset(tensor.role for tensor in tensors(expr))


def has_params(expr: Expr) -> bool:
    return "param" in roles(expr)


@remembered
def has_unknowns(expr: Expr) -> bool:
    """Whether it holds a parameter or a latent that cannot be enumerated."""
    return any(t.role == "param" or (t.role == "latent" and not t.domain.finite) for t in tensors(expr))


@remembered
def is_local(expr: Expr) -> bool:
    """Whether its value belongs to particular rows of the data."""
    return bool(
        roles(expr) & {"data", "latent", "saved", "share"} or calls(expr) & {"row", "position", "length"}
    )


def in_order(indices: Iterable[Index]) -> tuple[Index, ...]:
    return tuple(sorted(indices, key=lambda index: index.key))


def fresh_indices(sizes: Iterable[Axis], avoid: Iterable[Index] = ()) -> tuple[Index, ...]:
    """For each size, the lowest free index that is not taken."""
    return _fresh(tuple(sizes), frozenset(avoid))


@remembered
def _fresh(sizes: tuple[Axis, ...], avoid: frozenset[Index]) -> tuple[Index, ...]:
    taken = {index.key for index in avoid}
    chosen = []
    for size in sizes:
        serial = next(serial for serial in range(SERIALS) if (str(size), serial) not in taken)
        chosen.append(Index(size, serial))
        taken.add(chosen[-1].key)
    return tuple(chosen)


def own_indices(shape: Iterable[Axis], first: int) -> tuple[Index, ...]:
    """Indices that no term has: a node's plates, and the axes of its latents."""
    return tuple(Index(size, Serial.PLATE + SERIALS - 1 - first - place) for place, size in enumerate(shape))


def range_of(expr: Expr) -> Axis | None:
    """The size of the axis whose every position, and no other, `expr` can name."""
    if isinstance(expr, Index):
        return expr.size
    if is_call(expr, "cell_of"):  # its last operand holds the keys of the cells
        return range_of(expr.operands[-1])
    return expr.tensor.domain.size if isinstance(expr, Element) and expr.tensor.domain.finite else None
