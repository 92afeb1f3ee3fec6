import io

import pandas as pd
from numpy.testing import assert_allclose

from symem import load_fit


def test_the_table_is_that_of_the_library(symem):
    pd.DataFrame({"who": list("baba"), "x": [1, 7, 2, 9]}).to_csv("past.csv", index=False)
    assert symem("fit", "hmm_poisson", "--restarts", "1", "--max-iter", "3", "-o", "fit.json").status == 0
    options = ["--column", "x=x", "--sequence", "who", "--steps", "2", "--quantile", "0.9"]
    done = symem("forecast", "fit.json", "past.csv", *options)
    table = pd.read_csv(io.StringIO(done.out))
    ahead = load_fit("fit.json").forecast(2, "past.csv", sequence="who", draws=10_000)
    assert "10,000 paths" in done.err
    assert list(zip(table["who"], table["step"], strict=True)) == [("b", 1), ("b", 2), ("a", 1), ("a", 2)]
    assert_allclose(table.drop(columns="who"), ahead.table([0.9]).drop(columns="who"))
    assert symem("forecast", "fit.json", "past.csv", "-o", "past.csv").status == 2
