"""Routines with loops give the numbers of those in NumPy, which the engine's tests hold to oracles."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem.backends.loading import LOOPS_HEADING, load_module
from symem.kernels import loops
from symem.kernels.loops import in_one_loop
from symem.storage.bundled import bundled_specs
from tests.engine.harness import module_of, source_of
from tests.engine.properties import random_sample, with_gaps
from tests.engine.spec_table import THOROUGH, read_specs
from tests.kernels.plain_loops import interpret_loops

BUNDLED = ["admixture", "hawkes", "rna_seq", "student_t"]
SPECS = read_specs("loops") | {name: bundled_specs()[name].read_text() for name in BUNDLED}
OTHERS = read_specs("finite") | read_specs("continuous") | read_specs("gaussian") if THOROUGH else {}


def assert_same_step(text, sizes):
    module, rng = module_of(text), np.random.default_rng(0)
    looped, layout = load_module(source_of(text), with_loops=True).FITTER, module.LAYOUT
    plain = random_sample(module, dict.fromkeys(layout.size_names, 3) | sizes, rng, [sizes.get("n", 3)])
    weighted = replace(
        plain, weights=None if layout.whole or layout.group or layout.sequential else rng.random(plain.rows)
    )
    for sample in (plain, with_gaps(weighted, rng)):
        stats, loglik = looped.e_step(sample.blocks(), sample.params)
        expected_stats, expected = module.e_step(sample.blocks(), sample.params)
        assert_allclose(loglik, expected, 1e-11)
        for label, value in expected_stats.sums.items():
            assert_allclose(stats.sums[label], value, 1e-9, 1e-11, err_msg=label)
        gradient = looped.q_gradient(stats, sample.params)
        for name, value in module.q_gradient(expected_stats, sample.params).items():
            assert_allclose(gradient[name], value, 1e-9, 1e-9, err_msg=name)


@pytest.mark.parametrize("title", SPECS | OTHERS)
def test_a_step_in_loops(title, monkeypatch):
    text = (SPECS | OTHERS)[title]
    if title in OTHERS and LOOPS_HEADING not in source_of(text):
        pytest.skip("it has no loop")
    assert LOOPS_HEADING in source_of(text)
    interpret_loops(monkeypatch)
    assert_same_step(text, {module_of(text).LAYOUT.rows: 37})


@pytest.mark.parametrize(("rank", "columns"), [(2, 65), (13, 20), (7, 50)])
def test_a_wide_matrix_with_its_products_written_out_or_in_bands(rank, columns, monkeypatch):
    interpret_loops(monkeypatch)
    monkeypatch.setattr(loops, "FEWEST_COLUMNS", 16)
    assert_same_step(SPECS["a product of two matrices"], {"n": 29, "m": columns, "K": rank})
    assert_same_step(SPECS["a wide matrix of data"], {"n": 9, "m": 40})


@pytest.mark.parametrize(("rows", "columns", "rank"), [(1, 192, 7), (24, 480, 8), (29, 531, 33)])
def test_compiled_products_in_bands(rows, columns, rank):
    rng = np.random.default_rng(rank)
    left, right, x = rng.random((rows, rank)), rng.random((rank, columns)), rng.random((rows, columns))
    left[0, :3], right[1, :5] = 0.0, 1e-320
    x[rows // 2, 100] = np.inf  # it must not spread to other rows or columns
    lines = (
        "v0[j, i] += x0[k0_0, j] * x1[i, k0_0]",
        "v1[j, i] = (x2[j, i] / v0[j, i])",
        "r0[k0_0, i] += v1[j, i] * x0[k0_0, j]",
        "r1[j, k0_0] += v1[j, i] * x1[i, k0_0]",
        "r2[j] += v0[j, i]",
    )
    ratio = x / (left @ right)
    with np.errstate(invalid="ignore"):
        expected = right @ ratio.T, ratio.T @ left, (left @ right).sum(0)
    for found, own in zip(in_one_loop(lines, right, left, x.T), expected, strict=True):
        assert_allclose(found, own, 1e-12, 1e-300)


@pytest.mark.parametrize("run", [1, 3, 6, 13, 700])
@pytest.mark.parametrize("size", [9, 200])
def test_a_compiled_loop_on_places_that_come_in_runs(run, size):
    rng = np.random.default_rng(run)
    group = np.repeat(rng.integers(size, size=1500), run)[:1500].astype(np.uint8)
    table, x = rng.random(size), rng.random(1500)
    x[[3, 700]] = 1e-320, 1e300
    lines = (
        "v0[i] = x1[at(x0[i], e0)]",
        "v1[i] = (v0[i] * x2[i])",
        "v2[i] = safe_log(v1[i])",
        "r0[at(x0[i], e1)] += v2[i]",
        "r1[i] = any_exp(v2[i])",
    )
    sums, products = in_one_loop(lines, group, table, x, e1=size)
    assert_allclose(sums, np.bincount(group, np.log(table[group] * x), size), 1e-13)
    assert_allclose(products, table[group] * x, 1e-12, 1e-300)
