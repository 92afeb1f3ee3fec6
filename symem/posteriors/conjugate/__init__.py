"""Posteriors that have a closed form. Each is stated once, by its features and moments."""

from symem.posteriors.conjugate.beta import BETA
from symem.posteriors.conjugate.dirichlet import DIRICHLET
from symem.posteriors.conjugate.gamma import GAMMA
from symem.posteriors.conjugate.generalised_inverse_gaussian import GENERALISED_INVERSE_GAUSSIAN
from symem.posteriors.conjugate.inverse_gamma import INVERSE_GAMMA
from symem.posteriors.conjugate.inverse_wishart import INVERSE_WISHART

FAMILIES = (GAMMA, INVERSE_GAMMA, BETA, GENERALISED_INVERSE_GAUSSIAN)
ARRAY_FAMILIES = (DIRICHLET, INVERSE_WISHART)
