"""Compiled stand-ins for the innermost functions of the runtime. They know no model."""

from collections.abc import Callable
from functools import partial
from typing import Any


def replacements(threads: int | None = None) -> dict[str, Callable[..., Any]]:
    """Map names in the runtime to compiled functions that give the same numbers, to rounding.

    A long sequence is shared among up to `threads` threads, by default one for each core. This imports
    Numba, and each kernel is loaded or compiled when it is first called.
    """
    import numba

    if vars(numba.config)["DISABLE_JIT"]:  # the kernels use machine operations that Python cannot run
        return {}
    from symem.kernels import (
        arrays,
        features,
        forest,
        functions,
        gaussian,
        log_chain,
        pairs,
        pieces,
        scaled_chain,
        sliding,
        sparse_chain,
        sparse_factor,
        squares,
        table,
        wide_forest,
    )

    return {
        **functions.STAND_INS,
        "rows_last": arrays.rows_last,
        "take": arrays.take,
        "sums_by_place": arrays.sums_by_place,
        "quadratic_form": squares.quadratic_form,
        "weighted_products": squares.weighted_products,
        "pattern_gaussian": gaussian.PatternGaussian,
        "stack_features": partial(features.stack_features, threads=threads),
        "with_indicators": features.Coded,
        "scores_of": features.scores_of,
        "totals_of": features.totals_of,
        "softmax_totals": features.softmax_totals,
        "pair_sums": pairs.pair_sums,
        "pair_dots": pairs.pair_dots,
        "sliding_sums": sliding.sliding_sums,
        "sliding_totals": sliding.sliding_totals,
        "before_and_after": sliding.before_and_after,
        "scattered_products": sparse_factor.scattered_products,
        "gathered_products": sparse_factor.gathered_products,
        "normalise": table.normalise,
        "scaled_smoother": partial(scaled_chain.scaled_smoother, threads=threads),
        "chain_totals": partial(pieces.chain_totals, threads=threads),
        "smooth_forest": forest.smooth_forest,
        "forest_totals": wide_forest.forest_totals,
        "smooth_walk": sparse_chain.smooth_walk,
        "walk_cost": sparse_chain.walk_cost,
        "log_sweep": sparse_chain.log_sweep,
        "log_messages": log_chain.log_messages,
        "most_probable_states": log_chain.most_probable_states,
    }
