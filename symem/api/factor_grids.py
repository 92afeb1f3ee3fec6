"""In the summary of a variational fit, the latents that all rows share. They stand where parameters would."""

from __future__ import annotations

import numpy as np

from symem.api.grids import MOST_ROWS, Grid
from symem.fitting.record import FitRecord


def factor_grids(fit: FitRecord) -> list[Grid]:
    rows = []
    for name, latent in fit.model.layout.of_role("latent").items():
        if f"#means {name}" not in fit.factors:
            continue
        means, variances = (fit.factors[f"#{topic} {name}"] for topic in ("means", "variances"))
        if means.size > MOST_ROWS:
            rows.append([f"({name}: see posterior({name!r}))", "", ""])
            continue
        means, variances = (np.moveaxis(each, -1, 0) if latent.shape else each for each in (means, variances))
        for place in np.ndindex(means.shape):
            cell = f"{name}[{', '.join(map(str, place))}]" if place else name
            rows.append([cell, f"{means[place]:.5g}", f"{np.sqrt(variances[place]):.2g}"])
    return [Grid("", ["latent", "mean under q", "sd under q"], rows, 1)] * bool(rows)
