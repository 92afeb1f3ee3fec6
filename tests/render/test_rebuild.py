"""What the repository keeps of its own output is current. `python docs/rebuild.py` makes it so."""

import pytest

from docs import rebuild


def test_the_gallery_is_current():
    kept = (rebuild.ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    assert kept == rebuild.gallery()


@pytest.mark.parametrize("name", rebuild.HEADLINE)
def test_generated_files_are_current(name):
    for path, text in rebuild.generated(name).items():
        assert path.read_text(encoding="utf-8") == text
