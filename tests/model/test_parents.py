"""Data that names rows: the spec's checks, its random examples, and the reading of the data."""

from graphlib import TopologicalSorter

import numpy as np
import pytest

from symem.data.binding import bind
from symem.errors import DataError, SpecError
from symem.language.parser import parse_spec
from symem.model.checks import check_spec
from symem.model.declare import declare
from symem.model.interpreter import example
from symem.model.lowering import lower

PEDIGREE = """
data   sire[N], dam[N]: category(N)
data   y[N]: real
latent a[N]: real
param  s: positive
for v in range(N):
    if sire[v] == v:
        a[v] ~ Normal(0, var=s)
    else:
        a[v] ~ Normal((a[sire[v]] + a[dam[v]]) / 2, var=s / 2)
    y[v] ~ Normal(a[v], var=1)
"""
NEIGHBOURS = """
data   partner[N]: category(N)
data   y[N]: real
latent a[N]: real
param  s: positive
for v in range(N):
    a[v] ~ Normal(0, var=s)
    y[v] ~ Normal(a[partner[v]], var=1)
"""


def layout_of(text):
    return lower(declare(parse_spec(text))).layout


def test_a_pedigree_is_accepted_and_its_rows_have_no_order():
    check_spec(declare(parse_spec(PEDIGREE)))
    layout = layout_of(PEDIGREE)
    assert set(layout.parents) == {"sire", "dam"} and layout.whole and not layout.sequential


def test_examples_are_forests_in_any_order():
    in_order = []
    for seed in range(10):
        values, sizes = example(declare(parse_spec(PEDIGREE)), np.random.default_rng(seed))
        sire, dam, rows = values["sire"], values["dam"], np.arange(sizes["N"])
        assert np.array_equal(sire == rows, dam == rows) and (sire != rows).any()
        TopologicalSorter({v: {sire[v], dam[v]} - {v} for v in rows}).prepare()
        in_order.append((sire <= rows).all())
    assert not all(in_order)


def test_a_root_needs_a_line_of_its_own():
    with pytest.raises(SpecError, match=r"(?s)cycle.*give a root its own line"):
        check_spec(declare(parse_spec(PEDIGREE.replace("sire[v] == v", "v == 0"))))


def test_row_numbers_are_never_recoded():
    dataset = bind(
        layout_of(PEDIGREE), {"sire": ["3", "1", "3", "3"], "dam": [1.0, 1, 0, 3], "y": np.ones(4)}
    )
    assert dataset.arrays["sire"].tolist() == [3, 1, 3, 3] and dataset.arrays["dam"].tolist() == [1, 1, 0, 3]


@pytest.mark.parametrize(
    ("sire", "dam", "says"),
    [
        ([1, 1, 2, 4], [1, 1, 2, 3], "from 0 to 3"),
        ([-1, 0, 0, 0], [0, 0, 0, 0], "a root name its own row"),
        ([0, np.nan, 0, 0], [0, 0, 0, 0], "a root name its own row"),
        ([0, 3, 0, 0], [0, 0, 0, 1], "1.*3.* cycle"),
    ],
)
def test_faulty_parents_are_refused(sire, dam, says):
    with pytest.raises(DataError, match=says):
        bind(layout_of(PEDIGREE), {"sire": sire, "dam": dam, "y": np.ones(4)})


def test_rows_may_name_each_other_where_nothing_descends():
    assert bind(layout_of(NEIGHBOURS), {"partner": [1, 0], "y": [0.0, 1.0]}).arrays["partner"].tolist() == [
        1,
        0,
    ]
