"""Every mutant of a sound spec gives a model or a SymemError."""

import random
import re
from collections import Counter

from symem.errors import SymemError
from symem.language.parser import parse_spec
from symem.model.checks import check_spec
from symem.model.declare import declare
from symem.model.lowering import lower
from tests.engine.spec_table import THOROUGH

SPECS = [
    """
size K = 2
data x[T, d]: real
latent z[T]: category(K)
param start, A[K]: simplex(K), mu[K, d]: real, S: covariance(d)
fix mu[0] = 0
z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
    x[t] ~ MvNormal(mu[z[t]] + x[t-1] / 2, S)
""",
    """
distribution Decay(x: positive | r: positive):
    density r * exp(-r * x)
data t[n]: positive, kind[n]: category("died", "left")
latent life[n]: positive, frail[n]: binary
param p: probability, rate[2]: positive
factor -sum(rate[k] ** 2 for k in range(2))
for j in range(n):
    frail[j] ~ Bernoulli(p)
    let r = rate[1] if frail[j] else rate[0]
    life[j] ~ Decay(r)
    if kind[j] == "died":
        observe life[j] == t[j]
    else:
        observe life[j] > t[j]
""",
]
WRAPPERS = ["({} - 1)", "log({})", "(-{})", "[{}, 1]", "({} > 0)", "{}.T", "(1/{})", "{}[0]", "{}**1e300"]


def mutant(text, rng):
    if rng.random() < 0.25:
        lines = text.splitlines(keepends=True)
        lines[rng.randrange(len(lines))] = rng.choice(["", *lines])
        return "".join(lines)
    words = re.findall(r"\s+|\w+|.", text)
    place = rng.choice([place for place, word in enumerate(words) if not word.isspace()])
    wrapped = rng.choice(WRAPPERS).format(words[place])
    words[place] = rng.choice(["", rng.choice(words), wrapped, wrapped])
    return "".join(words)


def read(text):
    declarations = declare(parse_spec(text))
    lower(declarations)
    return check_spec(declarations)


def test_the_originals_are_sound():
    assert [read(text).conditioned for text in SPECS] == [("x[0] is conditioned on",), ()]


def test_mutants_give_a_model_or_a_clear_error():
    rng = random.Random(0)
    outcomes = Counter()
    for _ in range(500 if THOROUGH else 200):
        try:
            read(mutant(rng.choice(SPECS), rng))
            outcomes["model"] += 1
        except SymemError as error:
            assert error.cause and error.remedy
            outcomes["error"] += 1
    assert outcomes["model"] and outcomes["error"]
