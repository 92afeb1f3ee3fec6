"""Each remedy is applied as a user would apply it, and must give a sound spec."""

import re

import pytest

import symem
from symem.language.habits import SYNONYMS
from symem.language.library import builtin_distributions
from symem.language.parser import parse_spec
from symem.language.tokens import OPENING_WORDS
from symem.model.checks import check_spec
from symem.model.declare import declare
from symem.model.declare_domains import PLAIN_DOMAINS, USAGE
from symem.model.lower_functions import FUNCTIONS
from symem.model.lowering import lower

SOUND = """\
size K = 2
data x[n]: real
latent z[n]: category(K)
param w: simplex(K)
param mu[K]: real
param s: positive
for j in range(n):
    z[j] ~ Categorical(w)
    let m = mu[z[j]]
    x[j] ~ Normal(m, sd=s)
"""


def read(text):
    lower(declarations := declare(parse_spec(text)))
    check_spec(declarations)


def mended(text, error):
    start, end, remedy = error.span.start, error.span.end, error.remedy
    lines, place = text.splitlines(keepends=True), error.span.line - 1
    if found := re.match(r"write the line as `(.*)`|remove the line", remedy):
        lines[place] = re.match(" *", lines[place])[0] + (found[1] or "") + "\n"
        return "".join(lines)
    if found := re.match(r"(?:declare it as|give the data its axis: data) ((\w+)[^;]*)", remedy):
        return re.sub(rf"^(\w+) {found[2]}\b.*", rf"\1 {found[1]}", text, count=1, flags=re.MULTILINE)
    if found := re.match(r"write (Categorical\(.*\))", remedy):
        lines[place] = re.sub("~ .*", f"~ {found[1]}", lines[place])
        return "".join(lines)
    if found := re.match(r"write ((\w+)\[.*\])$", remedy):
        lines[place] = re.sub(rf"\b{found[2]}\b(\[\w+\]|\(.*\))?", found[1], lines[place], count=1)
        return "".join(lines)
    found = re.match(r"did you mean (\w+)\?|write (\w+=[^;]*)", remedy)
    return text[:start] + (found[1] or found[2]) + text[end:]


@pytest.mark.parametrize(
    ("right", "wrong", "result"),
    [
        *(("Normal", name, None) for name in ("Gaussian", "dnorm", "normal", "pm.Normal")),
        *(("Categorical", name, None) for name in ("Multinomial", "dcat", "Bernoulli")),
        *(("mu[z[j]]", value, None) for value in ("mu[k]", "mu[j]", "mu[z]", "mu(z[j])")),
        ("Normal(m,", "Normal(mu,", "Normal(mu[z[j]],"),
        ("x[j] ~", "x[i] ~", None),
        ("x[j] ~", "x[j] =", None),
        ("x[n]", "x", None),
        *(("size K = 2", line, None) for line in ("K = 2", "K <- 2", "int K = 2;")),
        ("size K = 2", "int<lower=1> K;", "size K"),
        ("size K = 2", "// mixture\nsize K = 2", "# mixture\nsize K = 2"),
        ("size K = 2", "model {\nsize K = 2", "\nsize K = 2"),
        *(("w: simplex(K)", w, None) for w in ("w[K]: simplex", "w[K]: simplex(K)", "w: simplex[K]")),
        ("param w: simplex(K)", "simplex[K] w;", None),
        *(
            ("param mu[K]: real", line, None)
            for line in ("vector[K] mu;", "array[K] real mu;", "real mu[K];")
        ),
        *(("mu[K]: real", mu, None) for mu in ("mu: real[K]", "mu[K]: float")),
        ("param s: positive", "real<lower=0> s;", None),
        *(("for j in range(n):", line, None) for line in ("for (j in 1:n) {", "for j in 1:n", "for j in n:")),
        *(("let m =", line, None) for line in ("m <-", "m =", "m[j] <-", "real m =")),
        ("(w)", "(w[])", None),
        *(("sd=s", argument, None) for argument in ("sigma=s", "scale=s")),
        ("sd=s", "tau=s", "var=1 / (s)"),
        ("(m,", "(mu=m,", "(mean=m,"),
        ("sd=s)", "sd=s);", None),
        ("sd=s)", "sd=s) T[0, ]", "sd=s) given 0 < x[j]"),
        ("sd=s", "sd=np.exp(s)", "sd=exp(s)"),
        ("sd=s", "sd=inv_logit(s)", "sd=sigmoid(s)"),
        ("sd=s", "sd=ln(1 + s)", "sd=log(1 + s)"),
        ("sd=s)", "sd=s)\ntarget += -s", "sd=s)\nfactor -s"),
    ],
)
def test_the_remedy_works(right, wrong, result):
    with pytest.raises(symem.SpecError) as raised:
        read(text := SOUND.replace(right, wrong))
    assert (text := mended(text, raised.value)) == SOUND.replace(right, result or right)
    read(text)


@pytest.mark.parametrize(
    ("name", "says"), [("HalfNormal", "given x"), ("Gumbel", "define it"), ("dnorm", "1 / tau")]
)
def test_no_other_distribution_is_passed_off_as_the_one_meant(name, says):
    with pytest.raises(symem.SpecError, match=says):
        read(SOUND.replace("Normal", name))


def test_synonyms_lead_to_names_of_the_language():
    distributions = [form.name.name for form in builtin_distributions()]
    assert SYNONYMS.keys() <= {*distributions, *FUNCTIONS, *PLAIN_DOMAINS, *USAGE, *OPENING_WORDS}


@pytest.mark.parametrize(("name", "first"), [("hmm", "hmm_"), ("gmn", "gmm"), ("three-coins", "three_coin")])
def test_a_bundled_model_is_offered_by_its_words(name, first):
    with pytest.raises(symem.SymemError) as raised:
        symem.load(name)
    offered = re.match(r"did you mean (.*)\?", raised.value.remedy)[1].split(" or ")
    assert offered[0].startswith(first) and (name != "hmm" or "gmm" not in offered)
    assert symem.load(offered[0]).text
