"""What a generated module is as a text: independent of names, of hash seeds and of symem itself."""

import os
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem.backends.bundling import standalone
from tests.engine import properties
from tests.engine.harness import module_of, source_of
from tests.engine.spec_table import read_specs

SPECS = read_specs("chains") | read_specs("continuous") | read_specs("gaussian")
LIBRARY = (files("symem.language") / "distributions.em").read_text(encoding="utf-8")


def code_of(text):
    """The module after its docstring, which quotes the spec."""
    return source_of(text).partition("from __future__")[2]


@pytest.mark.parametrize("name", ["two streams", "Student t", "beta-binomial"])
def test_built_ins_under_other_names_derive_the_same(name):
    known = "|".join(re.findall(r"^distribution (\w+)", LIBRARY, re.MULTILINE))
    used = "|".join(re.findall(rf"~ ({known})\(", SPECS[name]))
    definitions = re.findall(rf"^distribution (?:{used})\(.*\n(?: .*\n)+", LIBRARY, re.MULTILINE)
    renamed = re.sub(rf"\b({used})\(", r"My\1(", "".join(definitions) + SPECS[name])
    assert code_of(renamed) == code_of(SPECS[name])


def test_the_same_bytes_under_any_hash_seed():
    texts = [SPECS["Hamilton's model"], SPECS["Student t"]]
    script = (
        "import sys; from tests.engine.harness import source_of; print(*map(source_of, sys.argv[1:]), sep='')"
    )
    printed = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", script, *texts],
        env=os.environ | {"PYTHONHASHSEED": "4321"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert printed.stdout == "".join(map(source_of, texts)) + "\n"


def test_a_module_runs_with_symem_and_sympy_blocked(tmp_path):
    (tmp_path / "fitter.py").write_text(standalone(source_of(SPECS["beta-binomial"])), encoding="utf-8")
    data, init = {"y": [0, 1, 3, 3, 4, 5, 7, 8]}, {"a": 1.0, "b": 1.0}
    script = f"""import sys; sys.modules.update(symem=None, sympy=None, lark=None)
import fitter; print(fitter.fit({data}, {init}, max_iter=5, tol=0).loglik)"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert_allclose(float(printed.stdout), module_of(SPECS["beta-binomial"]).fit(data, init, 5, 0).loglik)


PLAIN = """
size {0}
data {1}[{2}], {3}[{2}]: real
latent {4}[{2}]: category({0})
latent {5}[{2}]: positive
param {6}: simplex({0})
param {7}[{0}], {8}: real
param {9}, {10}: positive
for {11} in range({2}):
    {4}[{11}] ~ Categorical({6})
    {5}[{11}] ~ Gamma({10}, rate={10})
    {1}[{11}] ~ Normal({7}[{4}[{11}]] + {8} * {3}[{11}], var={9} / {5}[{11}])
"""
ORDINARY = "K x n t z u w a b v nu j"
AWKWARD = [
    "N data I params block fit pi np lambda μ gamma E",
    "class stats T free anchor self S Q beta special visit _",
    "data np params block lambda None True import def weight loglik async",
    "max len int float sums rows slope curvature natural features LAYOUT i",
    "k µ d x2 K ℌ x_2 ﬁ contract safe_log count_K n",
]


def fitted_with(names, sample):
    renaming = dict(zip(ORDINARY.split(), names.split(), strict=True))
    data, init = (
        {renaming[name]: value for name, value in part.items()} for part in (sample.data, sample.params)
    )
    result = module_of(PLAIN.format(*names.split())).fit(data, init, max_iter=2, tol=0)
    return np.hstack([result.loglik, *(result.params[renaming[name]] for name in sample.params)])


@pytest.mark.parametrize("names", AWKWARD)
def test_names_mean_only_what_the_spec_declares(names):
    module = module_of(PLAIN.format(*ORDINARY.split()))
    sample = properties.random_sample(module, {"K": 2}, np.random.default_rng(0), [30])
    assert_allclose(fitted_with(names, sample), fitted_with(ORDINARY, sample), 1e-7)
