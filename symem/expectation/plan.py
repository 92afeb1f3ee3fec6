"""The plan of the E-step: a tree of nodes, each of which integrates out some hidden variables."""

from __future__ import annotations

from dataclasses import dataclass, field

from sympy import Expr

from symem.algebra.nodes import Index, Tensor
from symem.algebra.terms import Term
from symem.expectation.latents import Occurrence, Plates
from symem.posteriors.family import Family

NUMERICAL = ("quadrature", "counts")
AT_NODES = (*NUMERICAL, "outer_gaussian", "outer_gamma")  # the latent is evaluated at chosen points
ENUMERATED = ("table", "chain", "rejection", *AT_NODES)
GAUSSIAN = ("gaussian", "gaussian_chain")


@dataclass(frozen=True)
class Limits:
    """Where a continuous latent lies. Each expression is NaN wherever it says nothing."""

    event: tuple[Index, ...]  # the latent's own axes
    lower: tuple[Expr, ...] = ()
    upper: tuple[Expr, ...] = ()
    known: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Node:
    """The posterior of `latents` at `plates`, given the latents in `context`.

    | kind | the log joint, as a function of the latent u |
    | --- | --- |
    | table, chain | anything: u is finite. In a chain, it couples u to its earlier values |
    | gaussian, gaussian_chain | quadratic |
    | outer_gaussian | quadratic, once the Gaussian latents inside it are integrated out |
    | outer_gamma | linear in (u, log u), once the Gaussian latents that it scales are integrated out |
    | bounded_quadratic, bounded_linear | quadratic or linear, in a scalar between limits |
    | conjugate | linear in the features of its `family` |
    | quadrature, counts | anything: u is real, or a count |
    | rejection | that of the unseen rows of a truncated variable |

    `terms` sum to that log joint. Among them, `message(number, *plates, *context)` is the log normaliser
    of an earlier node, and `weight(j)` the weight of a row.
    """

    kind: str
    latents: tuple[Tensor, ...]
    plates: tuple[Index, ...]
    terms: tuple[Term, ...]
    context: tuple[Occurrence, ...]
    lags: tuple[int | Expr, ...]  # the largest for each latent; in a Gaussian chain, sizes may count it
    limits: dict[Tensor, Limits] = field(default_factory=dict)
    family: Family | None = None


@dataclass(frozen=True)
class Plan:
    nodes: tuple[Node, ...]  # leaves first; a message's number is a place in here
    rest: tuple[Term, ...]  # these sum to the log-likelihood
    plates: Plates
