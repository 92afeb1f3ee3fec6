"""The plan of the E-step: a tree of nodes, each of which integrates out some hidden variables."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import partial, reduce
from math import isfinite
from typing import Any, ClassVar, TypeVar

from sympy import Expr, Rational, S

from symem.algebra.nodes import Index, Tensor, call
from symem.algebra.terms import Term
from symem.expectation.latents import Occurrence, Plates
from symem.expectation.truncation import is_trial
from symem.runtime.layout import Domain


@dataclass(frozen=True)
class Limits:
    """Where a continuous latent lies. Each expression is NaN wherever it says nothing."""

    event: tuple[Index, ...]  # the latent's own axes
    lower: tuple[Expr, ...] = ()
    upper: tuple[Expr, ...] = ()
    known: tuple[Expr, ...] = ()

    def tightest(self, domain: Domain) -> tuple[Expr, Expr]:
        """The lower and the upper bound. They are equal where the value is known."""
        low, high = (Rational(repr(end)) if isfinite(end) else S(end) for end in (domain.low, domain.high))
        return (
            reduce(partial(call, "fmax"), self.lower + self.known, low),
            reduce(partial(call, "fmin"), self.upper + self.known, high),
        )


@dataclass(frozen=True)
class Node:
    """The posterior of `latents` at `plates`, given the latents in `context`.

    `terms` sum to their log joint. Among them, `message(number, *plates, *context)` is the log normaliser
    of an earlier node, and `weight(j)` the weight of a row. Each family of posteriors is a subclass.
    """

    enumerates: ClassVar[bool] = False  # its latents take each of a list of values, with a weight
    is_numerical: ClassVar[bool] = False  # and that list only approximates an integral or an endless sum
    is_normal: ClassVar[bool] = False
    is_joint: ClassVar[bool] = False  # it holds every copy of its latents, and is the last node
    is_sparse: ClassVar[bool] = False  # each copy can take only a few of very many values

    latents: tuple[Tensor, ...]
    plates: tuple[Index, ...]
    terms: tuple[Term, ...]
    context: tuple[Occurrence, ...]
    lags: tuple[int | Expr, ...]  # the largest for each latent; in a Gaussian chain, sizes may count it
    limits: dict[Tensor, Limits] = field(default_factory=dict)

    @property
    def is_rejection(self) -> bool:
        return is_trial(self.latents[0])

    @property
    def is_finite_chain(self) -> bool:
        return self.enumerates and any(self.lags)

    @property
    def is_table(self) -> bool:
        return self.latents[0].domain.finite and not any(self.lags) and not self.is_rejection

    def as_a(self, family: type[Family], /, **changes: Any) -> Family:
        return family(**{each.name: getattr(self, each.name) for each in fields(Node)} | changes)


Family = TypeVar("Family", bound=Node)


@dataclass(frozen=True)
class Plan:
    nodes: tuple[Node, ...]  # leaves first; a message's number is a place in here
    rest: tuple[Term, ...]  # these sum to the log-likelihood
    plates: Plates
    outcomes: tuple[Node, ...] = ()  # missing cells that are predicted from the nodes, and send no message
