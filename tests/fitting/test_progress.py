import io

import pytest

from symem.fitting.progress import Progress


class Stream(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty = lambda: terminal


@pytest.mark.parametrize(
    ("terminal", "patience", "shown"), [(True, 0, True), (False, 0, False), (True, 1e9, False)]
)
def test_the_bar_shows_only_for_a_long_fit_at_a_terminal(monkeypatch, terminal, patience, shown):
    monkeypatch.setattr("sys.stderr", stream := Stream(terminal))
    with Progress(True, patience) as progress:
        progress(1, {}, -3.0)
        progress(2, {}, -2.0)
    assert ("fitting" in stream.getvalue()) == shown
