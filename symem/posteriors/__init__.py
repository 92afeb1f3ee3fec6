"""The families of posteriors. Each is one class, which recognises, prints and computes its form."""

from symem.expectation.planner import Tiers
from symem.posteriors.bounded import BoundedLinear, BoundedQuadratic
from symem.posteriors.chain import FiniteChain
from symem.posteriors.conjugate.arrays import ConjugateArray
from symem.posteriors.conjugate.node import Conjugate
from symem.posteriors.forest import FiniteTree
from symem.posteriors.gaussian import Gaussian
from symem.posteriors.joined import JoinedTable
from symem.posteriors.power_series import PowerSeries
from symem.posteriors.quadrature import Counts, OuterGamma, OuterGaussian, Quadrature
from symem.posteriors.sparse import SparseGaussian
from symem.posteriors.sparse_chain import SparseChain
from symem.posteriors.table import Table

# Exact before numerical, and continuous before finite.
TIERS: Tiers = (
    (Gaussian,),
    (BoundedQuadratic, BoundedLinear, Conjugate, ConjugateArray, PowerSeries, OuterGaussian, OuterGamma),
    (Quadrature, Counts),
    (SparseChain,),  # ahead of the tables, since it takes in those between two of its steps
    (JoinedTable, Table),
    (FiniteTree,),
    (FiniteChain,),
    (SparseGaussian,),
)
