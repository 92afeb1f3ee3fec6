from functools import cached_property

import pytest

from symem.api.model import Model
from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.model.lowering import lower


class Underived(Model):
    """Simulation needs only the layout, and the tests are quicker without a derivation."""

    @cached_property
    def layout(self):
        return lower(declare(parse_spec(self.text, self.name))).layout


@pytest.fixture
def spec():
    """A model from lines joined by `;`. Each leading `>` indents its line."""

    def build(text):
        lines = [line.strip() for line in text.replace("\n", ";").split(";")]
        return Underived(
            "\n".join("    " * (len(x) - len(x.lstrip(">"))) + x.lstrip(">") for x in lines), "<spec>"
        )

    return build
