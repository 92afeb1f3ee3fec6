"""The module of a model on shared grids: the routines that a climb needs, and the expected counts."""

from __future__ import annotations

from symem.algebra.calculus import differentiate, generic
from symem.backends.bundling import runtime_imports
from symem.codegen.context import Context, function_of
from symem.codegen.m_step import evaluated, expressed, reader
from symem.codegen.routines import Routines
from symem.maximization.blocks import holding
from symem.maximization.derivation import Derivation
from symem.program.values import PARAMS, STATS, as_value
from symem.runtime.quadrature.shared_grid import grid_names


def generate_on_grids(derivation: Derivation) -> str:
    tensors = derivation.model.tensors
    latents = tuple(name for name in tensors if grid_names(name)[1] in tensors)
    routines = Routines(derivation, only_climbs=True)
    context = routines.context
    counts = _counts_function(context, latents, name := context.function_names.new("node_counts"))
    routines.write_fitter({})
    grids = f"GRIDS = SharedGrids(FITTER, {name}, {latents!r}, {context.keeps_rows})"
    body = f"{routines.steps}\n\n\n{counts}\n\n\n{routines.wiring}\n{grids}\n"
    return f"{runtime_imports(body)}\n\n\n{body}"


def _counts_function(context: Context, latents: tuple[str, ...], name: str) -> str:
    """A node's expected count is the slope of Q in the logarithm of its volume."""
    compiler = reader(context)
    cells = [generic(context.model.tensors[grid_names(latent)[2]]) for latent in latents]
    wanted = [
        (expressed(context, differentiate(holding(context.terms, [cell.tensor]), cell)), cell.indices)
        for cell in cells
    ]
    counts = as_value(dict(zip(latents, evaluated(context, compiler, wanted), strict=True)))
    return function_of(compiler, name, (STATS, PARAMS), "The expected count of each node.", counts)
