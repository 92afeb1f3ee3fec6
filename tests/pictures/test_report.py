import base64
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import symem
from symem.cli import run


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text

    @property
    def drawings(self):
        return [base64.b64decode(link.partition(",")[2]) for link in self.links if not link.startswith("#")]


def test_the_page_stands_alone_and_labels_stay_text(tmp_path):
    name = r"<script>$\frac{1$ & _"
    values = np.random.default_rng(0).normal(size=60) + np.repeat([0, 5], 30)
    fit = symem.load("gmm_1d").fit(pd.DataFrame({name: values}), max_iter=1, tol=0, restarts=1)
    fit.report(tmp_path / "fit.html")
    page = Page(tmp_path / "fit.html")
    assert "math" in page.tags and "script" not in page.tags
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in page.links)
    assert [ElementTree.fromstring(each).tag[-3:] for each in page.drawings] == ["svg"] * 4
    for words in (name, "did not converge", f"{fit.params['mu'][1]:.5g}", "M-step"):
        assert words in page.text


def test_a_saved_fit_draws_the_data_that_it_is_given(example, tmp_path):
    example("gmm").save(tmp_path / "fit.json")
    saved = symem.load_fit(tmp_path / "fit.json")
    saved.report(tmp_path / "fit.html")
    assert len(Page(tmp_path / "fit.html").drawings) == 1
    with pytest.raises(symem.SymemError, match="pass the data"):
        saved.plot("pairs")
    own = Figure((3, 2))
    assert saved.plot("pairs", saved.model.example.path, figure=own) is own
    assert len(own.axes[0].collections[0].get_offsets()) == 272
    assert tuple(own.get_size_inches()) == (3, 2)


def test_large_data_is_thinned(example):
    rows = np.random.default_rng(0).normal([3, 70], [1, 10], (50_000, 2))
    figure = example("gmm").plot("pairs", rows)
    assert len(figure.axes[0].collections[0].get_offsets()) == 2000
    assert "2,000 of 50,000 rows" in figure.get_suptitle()
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("densty", {}, "did you mean 'density'"),
        ("states", {}, "only a chain"),
        ("regression", {}, "covariates"),
        ("density", {"show": "wating"}, "did you mean 'waiting'"),
        ("density", {"element": "w"}, "does not take 'element'"),
        ("bounds", {"element": "mu[2, 0]"}, "shape (2, 2)"),
        ("bounds", {"element": "mu[-1]"}, "not an element"),
        ("history", {"figure": 3}, "matplotlib Figure"),
    ],
)
def test_mistakes_are_explained(example, kind, options, words):
    with pytest.raises(symem.SymemError, match=re.escape(words)):
        example("gmm").plot(kind, **options)


def test_the_commands_draw_without_pyplot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert run(["fit", "three_coin", "--report", "fit.html"]) == 0
    assert run(["select", "gmm", "--size", "K=1..2", "--restarts", "1", "--plot", "criteria.png"]) == 0
    assert "not identifiable" in Page(tmp_path / "fit.html").text
    assert (tmp_path / "criteria.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fit", "gmm", "absent.csv", "--report", "fit.html"], "pip install matplotlib"),
        (["select", "gmm", "absent.csv", "--plot", "a.png"], "pip install matplotlib"),
        (["fit", "gmm", "absent.csv", "--report", "fit.out", "-o", "fit.out"], "a file of its own"),
        (["fit", "gmm", "data.csv", "--report", "data.csv"], "would overwrite"),
    ],
)
def test_what_cannot_be_drawn_is_refused_before_the_fit(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    (tmp_path / "data.csv").write_text("x\n1\n")
    assert run(arguments) == 2
    assert words in capsys.readouterr().err


def test_a_streamed_fit_draws_its_sample(tmp_path):
    for part, values in enumerate(np.random.default_rng(0).normal(size=(2, 100))):
        pd.DataFrame({"x": values}).to_csv(tmp_path / f"{part}.csv", index=False)
    fit = symem.load("gmm_1d").fit(tmp_path, sizes={"K": 1}, stream=True)
    assert fit.dataset is None
    assert fit.plot().get_suptitle() == "Fitted density"
