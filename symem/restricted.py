"""The model whose likelihood is another's restricted likelihood."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from symem.compiled import CompiledModel
from symem.storage.cache import cached_source

if TYPE_CHECKING:
    from symem.maximization.derivation import Derivation


class RestrictedModel(CompiledModel):
    """The last line of its text is a comment that names the fixed effects, which all sequences share."""

    @property
    def effects(self) -> tuple[str, ...]:
        return tuple(self.text.rpartition("#")[2].split())

    @cached_property
    def _derivation(self) -> Derivation:
        from symem import pipeline

        return pipeline.derive(self.text, self.name, restricted=self.effects)


def restricted(model: CompiledModel, held: Collection[str]) -> RestrictedModel:
    """The parameters that are `held` stay parameters."""
    return _restricted(model.text, model.name, tuple(sorted(held)))


@lru_cache(maxsize=16)
def _restricted(text: str, name: str, held: tuple[str, ...]) -> RestrictedModel:
    def rewritten() -> str:
        from symem import pipeline

        return pipeline.restrict(text, name, held)

    return RestrictedModel(cached_source(text, "\0".join([name, "restricted", *held]), rewritten), name)
