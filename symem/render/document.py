"""The derivation as a user holds it."""

from __future__ import annotations

import json

from symem.maximization.derivation import Derivation


class DerivationDocument:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation

    def render(self, format: str, steps: bool = False, route: str = "difference", standalone: bool = False) -> str:
        updates = {}
        for param in self.derivation.model.of_role("param"):
            name = param.name.replace("_", r"\_")
            kind = self.derivation.step_of(param).kind(param)
            updates[param.name] = {"kind": kind, "latex": rf"\partial Q / \partial \mathit{{{name}}} = 0"}
        return json.dumps({"updates": updates}, indent=2) + "\n"
