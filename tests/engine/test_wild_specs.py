"""A spec of any expressions is refused for a fault of its own, or is derived, printed and run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem import pipeline
from symem.backends.loading import load_module
from symem.errors import SpecError
from symem.model.interpreter import example
from symem.render.document import DerivationDocument
from tests.engine.spec_table import THOROUGH
from tests.engine.wild_composer import wild_spec

# An undefined branch, cancellation far out in a tail, and a parameter that cancels.
HARD_SEEDS = [185, 219, 220, 276]


@pytest.mark.parametrize("seed", range(400) if THOROUGH else HARD_SEEDS)
def test_no_spec_meets_a_fault_of_symem(seed):
    print(text := wild_spec(seed))
    try:
        derivation = pipeline.derive(text)
    except SpecError as error:
        assert "fault of symem" not in error.remedy
        return
    assert "M-step" in DerivationDocument(derivation).text(steps=True)
    module = load_module(pipeline.generate(derivation))
    if found := example(derivation.model.declarations, np.random.default_rng(1), {"n": 6}):
        data, params = (
            {name: found[0][name] for name in module.LAYOUT.of_role(role)} for role in ("data", "param")
        )
        blocks = module.prepare(data, params, sizes=found[1], check_arguments=False)
        by_row = module.posteriors(blocks, params)["loglik"]
        assert_allclose(module.e_step(blocks, params)[1], by_row.sum(), 1e-5)
