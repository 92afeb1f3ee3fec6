"""How unsure a fit is of its finite latents, which ICL charges for."""

from __future__ import annotations

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.occupancy import weighted_shares
from symem.fitting.structure import plain_blocks, units_of
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays


def posterior_entropy(fitter: Fitter, dataset: Dataset, params: Arrays) -> float:
    """The sum of the entropies of each cell's own posterior. Where cells depend on one another, as along
    a chain, this is more than their joint entropy."""
    layout = fitter.layout
    latents = layout.state_latents
    if not latents:
        return 0.0
    found, total = fitter.posteriors(plain_blocks(fitter, dataset), params)["probabilities"], 0.0
    for latent in latents:
        shares = found[latent.name]
        terms = np.where(shares > 0, -shares * np.log(shares), 0.0)
        total += weighted_shares(terms, units_of(latent, layout, dataset), dataset).sum()
    return float(total)
