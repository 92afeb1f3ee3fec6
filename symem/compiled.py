"""A spec, with its derivation and its generated modules. Each is made when it is first needed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from types import ModuleType
from typing import TYPE_CHECKING, Self

from symem.backends.loading import load_fitter, load_module
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Layout
from symem.storage.bundled import Example, example_for
from symem.storage.cache import cached_source, stored_source

if TYPE_CHECKING:
    from symem.maximization.derivation import Derivation
    from symem.render.document import DerivationDocument
    from symem.runtime.quadrature.shared_grid import SharedGrids


class CompiledModel:
    def __init__(self, text: str, name: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        self.name = name

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.text, self.name)

    def checked(self) -> Self:
        """Only a sound spec has a module in the cache. Any other is derived now, to show its faults."""
        if stored_source(self.text, self.name) is None:
            _ = self._derivation
        return self

    def derive(
        self, symbols: Mapping[str, str] | None = None, indices: Mapping[str, str] | None = None
    ) -> DerivationDocument:
        r"""The E-step, Q and the updates, as SymPy expressions, text or LaTeX.

        symbols: your own LaTeX for names of the spec, as in {"rate": r"\lambda"}.
        indices: your own letters along a size, as in {"K": "i,j"}.
        """
        from symem.render.document import DerivationDocument
        from symem.render.writing.style import Style

        return DerivationDocument(self._printed, Style(symbols or {}, indices or {}))

    def source(self, textbook: bool = False) -> str:
        """The generated module, which needs only NumPy and SciPy.

        textbook: give the short module that follows the printed derivation, in place of the fast one.
        """
        if not textbook:
            from symem.backends.bundling import standalone

            if not self.layout.tables:
                return standalone(self.code)
            return standalone(
                cached_source(self.text, f"{self.name}\0whole", partial(self._generate, (), True))
            )
        from symem import pipeline

        return pipeline.generate_textbook(self._printed)

    @cached_property
    def module(self) -> ModuleType:
        """The generated module, loaded."""
        return load_module(self.source())

    @cached_property
    def code(self) -> str:
        """The generated module as the library runs it: it imports the runtime."""
        return cached_source(self.text, self.name, self._generate)

    @cached_property
    def code_for_parts(self) -> str:
        """The same for data in parts, each of which holds the rows that its own rows join."""
        if not self.layout.separable:
            return self.code
        return cached_source(self.text, f"{self.name}\0parts", self._generate_for_parts)

    @cached_property
    def fitter(self) -> Fitter:
        fitter = replace(load_fitter(self.code), for_sparse=cache(self._sparse_fitter))
        return replace(fitter, grids=cache(self._grids)) if fitter.layout.by_quadrature else fitter

    def _grids(self) -> SharedGrids | None:
        code = cached_source(self.text, f"{self.name}\0grids", self._generate_on_grids)
        return load_module(code).GRIDS if code else None

    def _sparse_fitter(self, names: tuple[str, ...]) -> Fitter:
        key = "\0".join([self.name, "sparse", *names])
        return load_fitter(cached_source(self.text, key, partial(self._generate, names)))

    @cached_property
    def predictor(self) -> Fitter:
        """A second fitter, whose posteriors also describe missing cells."""
        return load_fitter(cached_source(self.text, f"{self.name}\0predictor", self._generate_predictor))

    @cached_property
    def summing_code(self) -> str | None:
        """Where rows or groups have variational factors of their own, a module that reads those as data."""
        if not getattr(self.fitter, "own_factors", None):
            return None
        return cached_source(self.text, f"{self.name}\0summing", self._generate_summing)

    @property
    def layout(self) -> Layout:
        return self.fitter.layout

    @cached_property
    def example(self) -> Example | None:
        """The example data of a bundled model."""
        return example_for(self.name, self.text)

    @cached_property
    def _derivation(self) -> Derivation:
        from symem import pipeline

        return pipeline.derive(self.text, self.name)

    @cached_property
    def _printed(self) -> Derivation:
        from symem import pipeline

        return pipeline.with_print_checked(self._derivation)

    def _generate(self, sparse: tuple[str, ...] = (), whole_tables: bool = False) -> str:
        from symem import pipeline

        return pipeline.generate(self._derivation, sparse, whole_tables)

    def _generate_for_parts(self) -> str:
        from symem import pipeline

        return pipeline.generate_for_parts(self._derivation, self.layout.joins)

    def _generate_on_grids(self) -> str:
        from symem import pipeline

        return pipeline.generate_grids(self._derivation)

    def _generate_predictor(self) -> str:
        from symem import pipeline

        return pipeline.generate_predictor(self._derivation)

    def _generate_summing(self) -> str:
        from symem import pipeline

        return pipeline.generate_summing(self._derivation)
