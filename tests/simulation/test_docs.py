import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "claim"),
    [("speech", "(heard == spoken).mean() > 0.9"), ("simulation", "len(replica['x']) == 1000")],
)
def test_the_python_blocks_run(page, claim):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.S):
        exec(block, names)
    assert eval(claim, names)
