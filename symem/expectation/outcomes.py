"""Missing outcomes under a quadrature or Laplace's method.

They say nothing of the latents. So each gets a node that is computed once, after the latents' posterior,
and not at every point that the search for that posterior tries.
"""

from __future__ import annotations

from symem.expectation.plan import Node, Plan
from symem.expectation.planner import Planner, Tiers, best_node
from symem.runtime.layout import LAPLACE, Layout


def predicts_apart(layout: Layout) -> bool:
    is_linked = layout.sequential or layout.row_chains or layout.parents
    return layout.approximation == LAPLACE or (layout.by_quadrature and not is_linked)


def outcome_node(planner: Planner, tiers: Tiers) -> Node | None:
    """For the last of the planner's hidden variables, given all the others."""
    planner.remaining, planner.predicts_outcome = planner.remaining[-1:], True
    return best_node(planner, tiers)


def can_follow(outcome: Node, plan: Plan) -> bool:
    """Whether one node of the plan lists the joint values of the latents on which the outcome depends."""
    needed = {other.tensor for other in outcome.context}
    homes = [node for node in plan.nodes if not needed.isdisjoint(node.latents)]
    listed = {*homes[0].latents, *(other.tensor for other in homes[0].context)} if homes else set()
    return needed <= listed and all(node.enumerates and not any(node.lags) for node in homes)
