"""The bundled models, each derived once for all the tests.

A test that repeats a long check over them takes `DISTINCT`, which has one model of each form.
SYMEM_THOROUGH=1 makes it all of them.
"""

from functools import cache

import symem
from symem.storage.bundled import bundled_specs
from tests.engine.spec_table import THOROUGH

FORMS = [
    *("three_coin", "abo_alleles", "gmm", "gmm_tied", "gmm_map", "latent_class", "multinomial_mixture"),
    *("gamma_mixture", "von_mises_mixture", "zero_inflated_poisson", "truncated_poisson", "laplace"),
    *("dawid_skene", "plsa", "mixture_of_experts", "hmm_categorical", "gmm_hmm", "switching_autoregression"),
    *("factor_analyser_mixture", "linear_dynamical_system", "random_slopes", "student_t", "poisson_gamma"),
    *("beta_binomial", "irt_2pl", "tobit", "cure_model", "grouped_normal"),
]
DISTINCT = list(bundled_specs()) if THOROUGH else FORMS

bundled_model = cache(symem.load)
