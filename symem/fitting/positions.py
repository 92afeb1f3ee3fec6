"""Where to try a peak, a bend or a wave: on a grid, and wherever the residuals point."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from symem.fitting.features import standardised
from symem.fitting.formulas import mentions
from symem.fitting.periodogram import strongest_frequencies
from symem.fitting.sites import Position, Site
from symem.fitting.structure import sum_by
from symem.runtime.layout import Array

GRIDS = {"centre": (3, 9, 24), "kink": (3, 20), "ratio": (7,)}  # numbers of centres
FINE_GRID, LARGEST_GRID = 72, 40  # where no residuals help; in several dimensions
BIN_COUNTS = (30, 100, 400, 2000)  # in which residuals are added up
BEST_BINS, FREQUENCIES = 4, 6
SLOW_CYCLES = (0.25, 0.5, 1.0)  # over the range: too few to show in a periodogram
ANGLES = np.pi * np.array([0.25, -0.25, 0.75, -0.75])


def positions_to_try(site: Site, residuals: list[Array], rows: int) -> list[Position]:
    """`residuals` has tables (rows of the sample, columns), and `rows` counts the rows of all the data."""
    has_rows = site.rows is not None and len(np.unique(site.rows)) == len(site.rows)
    tables = [table[site.rows] for table in residuals if table.size and has_rows]
    if site.location.kind == "wave":
        return list(_waves(site, tables, rows))
    kind, columns = site.location.kind, len(site.distinct)
    counts = [*GRIDS[kind], *[FINE_GRID] * (kind == "centre" and not tables)]
    if columns > 1:
        counts = [count for count in (1, 2, 3, 6) if count**columns <= LARGEST_GRID]
    positions = [
        site.at_quantiles((np.array(places) + 0.5) / count, 0.7 / count)
        for count in counts
        for places in product(range(count), repeat=columns)
    ]
    if tables and (kind == "centre" or columns > 1):
        positions += _narrow_peaks(site, tables[-1])
    # A step may go down as well as up.
    return positions + [each._replace(width=-each.width) for each in positions]


def _narrow_peaks(site: Site, residuals: Array) -> Iterator[Position]:
    """At the bins in which the residuals agree most, and at the largest of them."""
    quantiles, scores = site.quantiles, standardised(residuals)
    for count in BIN_COUNTS:
        if count > max(2 * len(scores), BIN_COUNTS[1]):
            return
        count = int(np.ceil(count ** (1 / quantiles.shape[1])))
        centres, power = [], []
        for offset in (0, 0.5):
            bins = np.unique(np.floor(quantiles * count + offset), axis=0, return_inverse=True)[1].ravel()
            sizes = np.bincount(bins)[:, None]
            centres.append(sum_by(bins, quantiles, len(sizes)) / sizes)
            power.append(np.sum(sum_by(bins, np.clip(scores, -3, 3), len(sizes)) ** 2 / sizes, axis=1))
        chosen = [quantiles[np.argmax(np.sum(scores**2, axis=1))]]
        for centre in np.vstack(centres)[np.argsort(-np.hstack(power), kind="stable")[: 8 * BEST_BINS]]:
            if len(chosen) <= BEST_BINS and np.abs(centre - chosen).max(axis=1).min() > 0.7 / count:
                chosen.append(centre)
        yield from (site.at_quantiles(centre, 0.5 / count) for centre in chosen)


def _waves(site: Site, tables: list[Array], rows: int) -> Iterator[Position]:
    times, values, centre = site.points[:, 0], site.location.values, site.at_quantiles(0.5, 1).centre
    frequencies = np.ones(1)
    if mentions(values, "width"):
        cycles = SLOW_CYCLES if tables else np.arange(1, min(2 * len(site.distinct[0]), 400)) / 4
        strongest = (strongest_frequencies(times, table, 2 * rows, FREQUENCIES) for table in tables)
        frequencies = np.concatenate([2 * np.pi * np.array(cycles) / np.ptp(times), *strongest])
    # Without a phase, a slight change of the frequency shifts a wave that is far from 0.
    lever = 0 if mentions(values, "angle") or abs(centre[0]) < np.ptp(times) else 1 / centre[0]
    for frequency, angle in product(frequencies, ANGLES):
        yield Position(centre, np.full(len(centre), 1 / abs(frequency + lever * angle)), angle)
