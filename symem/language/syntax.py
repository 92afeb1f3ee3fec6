"""The syntax tree of a spec. Nodes are inert, and each knows where it was written."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from symem.errors import Source, Span


@dataclass(frozen=True)
class Node:
    span: Span


@dataclass(frozen=True)
class Number(Node):
    value: Fraction


@dataclass(frozen=True)
class Label(Node):
    value: str


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True)
class Unary(Node):
    operator: str  # - + not
    operand: Expression


@dataclass(frozen=True)
class Binary(Node):
    operator: str  # + - * / // % ** @ and or
    left: Expression
    right: Expression


@dataclass(frozen=True)
class Comparison(Node):
    """A chain such as `lo < x <= hi`: one operator fewer than operands."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]  # == != < <= > >=


@dataclass(frozen=True)
class Conditional(Node):
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True)
class List(Node):
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class Subscript(Node):
    base: Expression
    indices: tuple[Expression | None, ...]  # None is `:`


@dataclass(frozen=True)
class Transpose(Node):
    operand: Expression


@dataclass(frozen=True)
class Argument(Node):
    keyword: str | None
    value: Expression


@dataclass(frozen=True)
class Call(Node):
    function: Name
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Range(Node):
    """`index in range(start, stop)`."""

    index: Name
    start: Expression | None
    stop: Expression


@dataclass(frozen=True)
class Reduction(Node):
    """`sum(body for ...)` or `prod(body for ...)`. Several `for` clauses nest."""

    operator: str
    body: Expression
    over: Range


Expression = (
    Number | Label | Name | Unary | Binary | Comparison | Conditional
    | List | Subscript | Transpose | Call | Reduction
)  # fmt: skip


@dataclass(frozen=True)
class DomainName(Node):
    name: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True)
class Declaration(Node):
    """One variable. A line that declares several gives several of these."""

    role: str  # data, latent or param; in a distribution's signature, value, argument or keyword
    name: Name
    shape: tuple[Expression, ...]
    domain: DomainName


@dataclass(frozen=True)
class SizeDeclaration(Node):
    name: Name
    default: Expression | None


@dataclass(frozen=True)
class Let(Node):
    name: Name
    value: Expression


@dataclass(frozen=True)
class Fix(Node):
    target: Expression
    value: Expression


@dataclass(frozen=True)
class For(Node):
    over: Range
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class If(Node):
    """An `elif` is an `If` alone in `otherwise`."""

    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


@dataclass(frozen=True)
class Draw(Node):
    """`target ~ distribution given condition`."""

    target: Expression
    distribution: Call
    given: Expression | None


@dataclass(frozen=True)
class Observe(Node):
    condition: Expression


@dataclass(frozen=True)
class Factor(Node):
    value: Expression


Statement = Let | Fix | For | If | Draw | Observe | Factor


@dataclass(frozen=True)
class Distribution(Node):
    """One form of a distribution. Forms of one name differ in their keyword-only arguments."""

    name: Name
    value: Declaration
    arguments: tuple[Declaration, ...]
    lets: tuple[Let, ...]
    support: Expression | None
    density: Expression
    is_log: bool
    period: Expression | None = None  # the density repeats, and integrates to 1 over this length
    draw: Expression | None = None  # a random value, for simulation
    mean: Expression | None = None  # of a count, for prediction


@dataclass(frozen=True)
class Report(Node):
    name: Name
    value: Expression


@dataclass(frozen=True)
class Approximated(Node):
    """`laplace(u, v)` or `q(a, b)`."""

    method: Name
    latents: tuple[Name, ...]


@dataclass(frozen=True)
class Approximate(Node):
    groups: tuple[Approximated, ...]


@dataclass(frozen=True)
class Spec:
    source: Source
    description: str  # the comment that opens the file
    sizes: tuple[SizeDeclaration, ...]
    declarations: tuple[Declaration, ...]
    distributions: tuple[Distribution, ...]
    statements: tuple[Statement, ...]
    reports: tuple[Report, ...] = ()
    approximations: tuple[Approximate, ...] = ()
