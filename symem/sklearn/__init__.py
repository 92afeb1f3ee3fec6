"""Any spec as a scikit-learn estimator."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError(
        "symem.sklearn needs scikit-learn, which is not installed. Run: pip install scikit-learn"
    )

from symem.sklearn.estimator import EMEstimator

__all__ = ["EMEstimator"]
