"""The class of each kind of domain."""

from __future__ import annotations

from symem.runtime.domains.covariance import Correlation, Covariance
from symem.runtime.domains.orthogonal import Orthogonal
from symem.runtime.domains.space import Space
from symem.runtime.domains.sparse_simplex import BoundRows, SparseSimplex
from symem.runtime.domains.vectors import Ordered, Simplex, UnitProduct
from symem.runtime.layout import Domain

SPACES: dict[str, type[Space]] = {
    "simplex": Simplex,
    "unit_product": UnitProduct,
    "ordered": Ordered,
    "covariance": Covariance,
    "correlation": Correlation,
    "orthogonal": Orthogonal,
}


def space_of(domain: Domain) -> Space:
    if isinstance(domain, BoundRows):
        return SparseSimplex(domain)
    return SPACES.get(domain.kind, Space)(domain)
