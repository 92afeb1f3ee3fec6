"""A few tensors, and the value of an expression in them by plain loops."""

from itertools import product

import numpy as np
from scipy import special
from sympy import Integer

from symem.algebra import conditions, logarithms  # noqa: F401  (they fill the table of rules)
from symem.algebra.nodes import Binder, Call, Element, Index, Size, Tensor, free_indices, in_order
from symem.runtime.layout import Domain, Variable

SIZES = {"n": 4, "K": 2, "d": 3}
ZERO, ONE = Integer(0), Integer(1)
REAL, POSITIVE = Domain("real"), Domain("positive", 0.0)
x, y = Tensor(Variable("x", "data", ("n", "d"), REAL)), Tensor(Variable("y", "data", ("n",), REAL))
z = Tensor(Variable("z", "latent", ("n",), Domain("category", 0.0, size="K")))
mu, b = Tensor(Variable("mu", "param", ("K",), REAL)), Tensor(Variable("b", "param", ("d",), REAL))
v = Tensor(Variable("v", "param", ("d",), POSITIVE))
p = Tensor(Variable("p", "param", ("K",), Domain("probability", 0.0, 1.0)))
S = Tensor(Variable("S", "param", ("d", "d"), Domain("covariance", size="d")))
j, k, i, m = Index("n", 0), Index("K", 0), Index("d", 0), Index("d", 1)

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "log", "abs", "sign", "sin", "cos")},
    "lgamma": special.gammaln,
    "polygamma": lambda order, value: special.polygamma(int(order), value),
    "besseli": special.iv,
    "log_besseli": lambda order, value: np.log(special.iv(order, value)),
    "besseli_ratio": lambda order, value: special.iv(order + 1, value) / special.iv(order, value),
    "Phi": special.ndtr,
    "log_Phi": special.log_ndtr,
    "mills": lambda value: np.exp(-(value**2) / 2) / np.sqrt(2 * np.pi) / special.ndtr(value),
    "sigmoid": special.expit,
    "softplus": lambda value: np.logaddexp(0, value),
    "group": lambda value: value,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "not": np.logical_not,
    "if": lambda condition, then, otherwise: then if condition else otherwise,
    "pick": lambda place, *options: options[int(place)],
    "inv": lambda matrix, row, column: np.linalg.inv(matrix)[int(row), int(column)],
    "logdet": lambda matrix: np.linalg.slogdet(matrix)[1],
}


def random_values(seed=0):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(3, 3))
    return {
        x: rng.normal(size=(4, 3)),
        y: np.array([0.7, -1.2, 0.3, -0.4]),
        z: np.array([1, 0, 1, 1]),
        mu: np.array([-0.8, 0.5]),
        b: -rng.uniform(0.3, 1, 3),
        v: rng.uniform(0.5, 2, 3),
        p: rng.uniform(0.2, 0.8, 2),
        S: root @ root.T + np.eye(3),
    }


def table(expr, values, indices=None):
    """The value at each place of the indices, which are by default the free ones."""
    indices = in_order(free_indices(expr)) if indices is None else indices
    shape = [SIZES[index.size] for index in indices]
    places = (dict(zip(indices, place, strict=True)) for place in product(*map(range, shape)))
    return np.reshape([value_of(expr, values | place) for place in places], shape)


def value_of(expr, values):
    if expr.is_number:
        return np.float64(expr)
    if isinstance(expr, Index | Size):
        return values[expr] if expr in values else SIZES[expr.name]
    if isinstance(expr, Element):
        return values[expr.tensor][tuple(int(value_of(index, values)) for index in expr.indices)]
    if isinstance(expr, Binder):
        reduce = {"total": np.sum, "logsumexp": special.logsumexp, "matrix": np.asarray}[expr.name]
        return reduce(table(expr.body, values, expr.indices))
    if isinstance(expr, Call):
        return 1.0 * FUNCTIONS[expr.name](*(value_of(operand, values) for operand in expr.operands))
    parts = [value_of(part, values) for part in expr.args]
    return np.sum(parts) if expr.is_Add else np.prod(parts) if expr.is_Mul else np.power(*parts)
