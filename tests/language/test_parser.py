from fractions import Fraction

import pytest

from symem.errors import SpecError
from symem.language import syntax
from symem.language.parser import parse_spec
from symem.language.tokens import OPENING_WORDS

COINS = """\
# Three coins.
# Only the second toss is seen.
data   y[n]: binary
latent z[n]: binary
param  pi, p, q: probability

for j in range(n):
    z[j] ~ Bernoulli(pi)  # a comment
    y[j] ~ Bernoulli(p if z[j] else q)
"""


def outline(node):
    """A node without its spans."""
    if isinstance(node, tuple):
        return tuple(map(outline, node))
    if not isinstance(node, syntax.Node):
        return node
    return type(node).__name__, *(outline(value) for key, value in vars(node).items() if key != "span")


def expression(text):
    return parse_spec(f"factor {text}").statements[0].value


@pytest.mark.parametrize(
    ("text", "bracketed"),
    [
        ("a - b - c", "(a - b) - c"),
        ("a + b * c", "a + (b * c)"),
        ("-a ** b ** -c", "-(a ** (b ** (-c)))"),
        ("-a @ b / c // d % e", "((((-a) @ b) / c) // d) % e"),
        ("A.T[i] @ B[i][j].T", "((A.T)[i]) @ (((B[i])[j]).T)"),
        ("not a == b and c or d", "((not (a == b)) and c) or d"),
        ("a if b else c if d else e", "a if b else (c if d else e)"),
        ("sum(a for i in range(n) for k in range(i))", "sum(sum(a for k in range(i)) for i in range(n))"),
        ("[1,\n 2,  # two\n]", "[1, 2]"),
    ],
)
def test_precedence_is_pythons(text, bracketed):
    assert outline(expression(text)) == outline(expression(bracketed))


@pytest.mark.parametrize(
    ("text", "value"),
    [("0.1", Fraction(1, 10)), ("1e-3", Fraction(1, 1000)), (".5", 0.5), ("1_000", 1000), ("2.", 2)],
)
def test_numbers_are_exact(text, value):
    assert expression(text).value == value


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + COINS,
        COINS.replace("\n", "\r\n"),
        COINS.replace("\n    ", "\n\t"),
        COINS.rstrip(),
        COINS + "   \n  # the end",
        "\n" + "".join("    " + line for line in COINS.splitlines(keepends=True)),
    ],
)
def test_the_form_of_the_file_does_not_matter(text):
    spec, plain = parse_spec(text), parse_spec(COINS)
    assert outline(spec.declarations + spec.statements) == outline(plain.declarations + plain.statements)
    assert spec.description == "Three coins.\nOnly the second toss is seen."


@pytest.mark.parametrize(
    "name",
    [*OPENING_WORDS, "mean", "lambda", "T", "sum", "given", "range", "μ", "σ2", "x̄", "身高", "iffy"],
)
def test_ordinary_names(name):
    spec = parse_spec(
        f"data {name}[n]: real\nfor j in range(n):\n  {name}[j] ~ D({name}) given {name}[j] > 0"
    )
    draw = spec.statements[0].body[0]
    assert spec.declarations[0].name.name == draw.target.base.name == name
    assert draw.given.span.text == f"{name}[j] > 0"


def test_spans_cover_what_was_written():
    spec = parse_spec("if a:\n  x ~ D((a + b)*c)\nelif b: factor 1\nelse:\n  factor 2\nfix w[:, 0] = 0\n")
    branch, fix = spec.statements
    assert branch.then[0].distribution.arguments[0].span.text == "(a + b)*c"
    assert branch.otherwise[0].otherwise[0].span.text == "factor 2"
    assert branch.span.text.endswith("factor 2")
    assert (fix.span.line, fix.target.indices[0]) == (6, None)


def test_a_distributions_signature():
    text = (
        "distribution D(x[d]: real | a, b[d]: real, *, c: positive):\n let r = x\n support r > a\n density c"
    )
    (form,) = parse_spec(text).distributions
    assert [(item.name.name, item.role) for item in form.arguments] == [
        ("a", "argument"),
        ("b", "argument"),
        ("c", "keyword"),
    ]
    assert (form.support.span.text, form.is_log, len(form.lets)) == ("r > a", False, 1)


@pytest.mark.parametrize(
    ("text", "says", "at"),
    [
        ("# nothing", "empty", ""),
        ("data x[n]", "needs a domain", "\n"),
        ("parm mu: real", "did you mean param?", "parm"),
        ("for j in range(n)\n  x[j] ~ D()", "colon", "\n"),
        ("for j in range(n):\nx[j] ~ D()", "indented block", "x"),
        ("for j in range(n):", "indented block", "\n"),
        ("x ~ D()\n  y ~ D()", "no block opens", "y"),
        ("if a:\n    x ~ D()\n\ty ~ D()", "all with tabs", "y"),
        ("if a:\n    x ~ D()\n  y ~ D()", "matches no block", "y"),
        ("if a:\n  data x: real", "top level", "data"),
        ("else:\n  x ~ D()", "follows no if", "else"),
        ("for j in n:\n  x ~ D()", "range(n)", "n"),
        ("for j in range(0, n, 2):\n  x ~ D()", "no step", "2"),
        ("x = Normal(0, var=1)", "x ~ Normal(0, var=1)", "="),
        ("if z = 1:\n  x ~ D()", "==", "="),
        ("x ~ Normal", "its arguments", "\n"),
        ("x ~ D(a[1:3])", "slice", ":"),
        ("x ~ D(a[:3])", "slice", "3"),
        ("x ~ D(a^2)", "**", "^"),
        ("x ~ D(σ²)", "superscript two", "²"),
        ("x ~ D(a − b)", "minus sign", "−"),
        ("x ~ D(np.pi)", "PI", "."),
        ("x ~ D(2 a)", "operator", "a"),
        ("x ~ D(a\ny ~ D(b)", "never closed", "("),
        ("x ~ D(a[0)", "never closed", "["),
        ("x ~ D(a))", "closes nothing", ")"),
        ('observe g == "A', "quotes", '"'),
        ("param in: real", "keyword", "in"),
        ("factor a +", "ends too early", "\n"),
        ("factor max(a for k in range(K))", "sum or prod", "max"),
        ("distribution D(x: real):\n density 1\n mean 0\n mean 1", "second mean", "mean 1"),
        ("distribution D(x: real):\n density 1\nif a:\n mean = 2", "size mean = 2", "="),
        ("density 1", "belongs in a distribution", "density"),
        ("distribution D(x: real):\n support x > 0", "no density", "D"),
        ("distribution D(x: real):\n density 1\n logdensity 0", "second density", "logdensity 0"),
        ("factor 1e999999999", "limit", "1e999999999"),
        ("factor 1e-301", "limit", "1e-301"),
    ],
)
def test_a_mistake_is_named_and_located(text, says, at):
    with pytest.raises(SpecError) as caught:
        parse_spec(text, "model.em")
    assert says in str(caught.value)
    assert "model.em:" in str(caught.value)
    assert caught.value.span.text == at


@pytest.mark.parametrize(
    "text",
    [
        "factor " + "-" * 2000 + "a",
        "factor " + "a*" * 2000 + "a",
        "factor [" + "1," * 11_000 + "]",
        "#" * 300_000,
    ],
    ids=["signs", "terms", "tokens", "characters"],
)
def test_limits(text):
    with pytest.raises(SpecError, match="limit"):
        parse_spec(text)
