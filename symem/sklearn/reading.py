"""What an estimator expects of X, y and sample_weight, all of which follows from its spec."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from symem.api.fit import Fit
from symem.api.model import Model
from symem.data.cross_table import cell_variables, is_cross_table, matrix_or_table
from symem.data.design.binding import Designs
from symem.data.design.record import Design
from symem.errors import SymemError
from symem.runtime.layout import Array, Arrays, Variable
from symem.sklearn.designs import coded, with_designs
from symem.sklearn.features import features_of, place_features, response_of
from symem.sklearn.models import model_of
from symem.storage.files import PathLike


class SpecReader(BaseEstimator):
    spec: PathLike | Model
    columns: Mapping[str, Any] | None
    response: str | None
    _designs: dict[str, Design]
    fit_: Fit
    _is_matrix = False  # for an estimator that was pickled without it

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            layout, response = self._model.layout, self._response
        except SymemError:  # `fit` reports a faulty spec
            return tags
        features = features_of(layout, response)
        domains = [variable.domain for variable in features]
        tags.input_tags.allow_nan = any(variable.name in layout.gaps for variable in features)
        tags.input_tags.positive_only = all(domain.low >= 0 and not domain.finite for domain in domains)
        tags.input_tags.sparse = self._takes_matrix
        tags.target_tags.required = response is not None
        tags.estimator_type = "density_estimator"
        # `score` is a log-likelihood, and so no match for a threshold of accuracy or of R².
        if response and response.domain.finite:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(poor_score=True, multi_class=response.domain.size != 2)
        elif response:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags(poor_score=True)
        return tags

    @property
    def _model(self) -> Model:
        return cast(Model, self.fit_.model) if hasattr(self, "fit_") else model_of(self.spec)

    @property
    def _response(self) -> Variable | None:
        return response_of(self._model.layout, self.response)

    @property
    def _takes_matrix(self) -> bool:
        """Whether X may be a matrix whose filled cells are the rows of the data."""
        return bool(cell_variables(self._model.layout)) and not (self._response or self.columns)

    def _read_first(self, X: ArrayLike, y: Any) -> Any:
        """As `_read`, but this data settles the columns and the classes."""
        if hasattr(self, "fit_"):  # the spec may have changed since
            del self.fit_
        self._is_matrix = self._takes_matrix and is_cross_table(self._model.layout, X)
        if self._is_matrix:
            self._designs = {}
            return self._matrix(X, reset=True)
        given, X, response, layout = X, self._checked(X, reset=True), self._response, self._model.layout
        is_too_wide = X.shape[1] > len(cell_variables(layout)) and not hasattr(given, "columns")
        if self._takes_matrix and is_too_wide:
            raise matrix_or_table(layout, "X", "columns={{{0!r}: 0, {1!r}: 1}}")
        self._names = list(getattr(self, "feature_names_in_", ())) or [f"x{i}" for i in range(X.shape[1])]
        self._columns = with_designs(layout, self.columns or {}, self._names)
        self._places = place_features(features_of(layout, response), self._names, self._columns)
        y = self._checked_response(y, X)
        if response and response.domain.finite:
            self.classes_ = _classes(response, y)
        frames, self._designs, redundant = self._coded(given, X, None) if self.columns else ({}, {}, [])
        for warning in redundant:
            warnings.warn(warning, stacklevel=4)
        return self._named_features(X) | frames | self._named_response(y)

    def _read(self, X: ArrayLike, y: Any = None, *, with_response: bool = False) -> Any:
        """The arrays by the spec's names, or else a sparse matrix of cells."""
        check_is_fitted(self)
        if self._is_matrix:
            return self._matrix(X, reset=False)
        given, X = X, self._checked(X, reset=False)
        response = self._named_response(self._checked_response(y, X)) if with_response else {}
        designs = self.fit_.schema.designs
        return self._named_features(X) | (self._coded(given, X, designs)[0] if designs else {}) | response

    def _matrix(self, X: ArrayLike, reset: bool) -> sparse.csr_array:
        if not (sparse.issparse(X) or len(cell_variables(self._model.layout)) == 2):
            raise SymemError(
                "a dense X does not say which cells are filled", "give a sparse one, as in the fit"
            )
        return sparse.csr_array(validate_data(self, X, reset=reset, accept_sparse="csr"))

    def _coded(self, given: Any, X: Array, known: Designs | None) -> tuple[Any, ...]:
        return coded(self._model.layout, given, X, self._names, self._places, self._columns, known)

    def _checked(self, X: ArrayLike, reset: bool) -> Array:
        features = features_of(self._model.layout, self._response)
        validate = partial(validate_data, self, X, reset=reset, ensure_min_samples=1 + reset)
        if self.columns or any(variable.domain.finite for variable in features):  # X may hold text
            return validate(dtype=None, ensure_all_finite=False)
        tags = self.__sklearn_tags__().input_tags
        finite = "allow-nan" if tags.allow_nan else True
        return validate(dtype=float, ensure_all_finite=finite, ensure_non_negative=tags.positive_only)

    def _checked_response(self, y: Any, X: Array) -> Any:
        if (response := self._response) is None:
            return None
        if y is None:
            cause = f"this spec requires y to be passed, but the target y is None: it holds {response.name}"
            raise SymemError(cause, "pass y, or set response=None to take all the data from X")
        y = check_array(y, ensure_2d=False, dtype=None if response.domain.finite else float, input_name="y")
        check_consistent_length(X, y)
        return column_or_1d(y, warn=True) if len(response.shape) == 1 else y

    def _named_features(self, X: Array) -> Arrays:
        vectors = [name for name, each in self._model.layout.variables.items() if len(each.shape) == 1]
        every = list(range(X.shape[1]))
        return {
            name: X[:, at[0]] if name in vectors and len(at) == 1 else X if at == every else X[:, at]
            for name, at in self._places.items()
        }

    def _named_response(self, y: Array) -> Arrays:
        if (response := self._response) is None:
            return {}
        if not response.domain.finite:
            return {response.name: y}
        order = np.argsort(self.classes_)
        codes = order[np.searchsorted(self.classes_, y, sorter=order).clip(max=len(order) - 1)]
        if (unseen := self.classes_[codes] != y).any():
            raise SymemError(f"y has the class {y[unseen][0]}, which the fit has not", "leave out its rows")
        return {response.name: codes}


def _classes(response: Variable, y: Array) -> Array:
    check_classification_targets(y)
    classes = np.array(response.domain.labels) if response.domain.labels else np.unique(y)
    if response.domain.kind == "binary" and len(classes) != 2:
        cause = f"Only binary classification is supported. y has {len(classes)} class(es)"
        raise SymemError(cause, "give two classes, or declare the response as a category")
    return classes


def count_samples(data: Any) -> int:
    return data.nnz if sparse.issparse(data) else len(next(iter(data.values())))


def check_lengths(lengths: Any, data: Arrays) -> None:
    """Cross-validation splits only what has an entry for each row, so a fold gets all the lengths."""
    if lengths is not None and (total := np.asarray(lengths, float).sum()) > (rows := count_samples(data)):
        raise SymemError(
            f"the lengths sum to {total:.0f}, but X has {rows} rows",
            "make them agree; in cross-validation, pass sequence= with a label for each row in their place",
        )


def checked_weights(weights: Any, data: Arrays) -> Array | None:
    if weights is None:
        return None
    if sparse.issparse(data):
        raise SymemError("X is a matrix of cells, which take no sample_weight", "leave it out")
    weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (count_samples(data),) or weights.min() < 0 or not weights.any():
        raise SymemError(
            "sample_weight is not valid", "give each row a weight of 0 or more, and not all zero"
        )
    return weights
