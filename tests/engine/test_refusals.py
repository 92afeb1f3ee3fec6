"""A model that EM cannot fit exactly is refused, with a place, a cause and a remedy."""

import pytest

from symem import pipeline
from symem.errors import SpecError
from tests.engine.spec_table import read_specs

SPECS = read_specs("refused")


@pytest.mark.parametrize("title", SPECS)
def test_refusal(title):
    with pytest.raises(SpecError) as caught:
        pipeline.generate(pipeline.derive(SPECS[title]))
    assert title.partition(": ")[2] in f"{caught.value.cause} {caught.value.remedy}"
    assert caught.value.span
    assert caught.value.remedy
