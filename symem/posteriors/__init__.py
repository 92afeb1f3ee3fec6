"""Posteriors of a scalar latent that have a closed form. The printer and the generator both read these."""

from symem.posteriors.beta import BETA
from symem.posteriors.gamma import GAMMA
from symem.posteriors.generalised_inverse_gaussian import GENERALISED_INVERSE_GAUSSIAN
from symem.posteriors.inverse_gamma import INVERSE_GAMMA

FAMILIES = (GAMMA, INVERSE_GAMMA, BETA, GENERALISED_INVERSE_GAUSSIAN)
