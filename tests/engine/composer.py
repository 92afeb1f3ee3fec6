"""Random specs: a skeleton of finite latents, and emissions whose arguments depend on them in any way."""

import random
import re
from dataclasses import dataclass

SIZES = {"K": 2, "M": 3, "C": 2, "V": 4, "d": 3, "P": 2, "G": 3, "L": 2}
DATA = {
    "u": "u[n]: real",
    "X": "X[n, P]: real",
    "e": "e[n]: positive",
    "f": "f[n]: binary",
    "m": "m[n]: count",
    "site": "site[n]: category(C)",
    "group": "group[n]: category(G)",
}
# For each domain of the data, distributions with the domains of their arguments in braces.
FAMILIES = {
    "real": [
        "Normal({real}, var={positive})",
        "Normal({real}, sd={positive})",
        "StudentT(4, {real}, {positive})",
    ],
    "positive": [
        "Exponential(rate={positive})",
        "Exponential(scale={positive})",
        "Gamma({positive}, rate={positive})",
        "LogNormal({real}, var={positive})",
        "Weibull({positive}, {positive})",
        "InverseGaussian({positive}, {positive})",
    ],
    "count": [
        "Poisson({positive})",
        "Poisson({positive})",
        "Geometric({probability})",
        "Binomial(m[j] + 8, {probability})",
        "NegativeBinomial(mean={positive}, shape={positive})",
    ],
    "binary": ["Bernoulli({probability})"],
    "probability": ["Beta({positive}, {positive})"],
}
PRIORS = {
    "real": ["Normal(0.5, var=4)"],
    "positive": ["Gamma(3, rate=2)", "InverseGamma(3, scale=2)", "LogNormal(0, sd=1)"],
    "probability": ["Beta(2, 3)"],
    "simplex": ["Dirichlet(2)"],
    "covariance": ["InverseWishart(6, eye(d))"],
}


@dataclass(frozen=True)
class Choice:
    """An expression with finitely many values, which can index a table."""

    text: str
    size: str

    @property
    def condition(self):
        return self.text if self.size == "2" else f"{self.text} == 1"


class Composer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.declarations, self.extras, self.lines, self.tables = [], [], [], []
        self.emitted = 0

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        """One of the options. One that is a function is called."""
        option = self.rng.choice(options)
        return option() if callable(option) else option

    def param(self, domain, shape):
        """A new parameter, perhaps with a prior or a held element, or one that is in use already."""
        alike = [name for name, *kind in self.tables if kind == [domain, shape]]
        if alike and self.chance(0.15):
            return self.rng.choice(alike)
        name, kind = f"{domain[0]}{len(self.tables)}", domain.partition("(")[0]
        self.tables.append((name, domain, shape))
        self.declarations.append(f"param {element(name, shape)}: {domain}")
        if self.chance(0.2):
            self.extras.append(f"{name} ~ {self.pick(*PRIORS[kind])}")
        if kind != "covariance" and (shape or kind == "simplex") and self.chance(0.12):
            self.extras.append(f"fix {element(name, ['0'] * (len(shape) + (kind == 'simplex')))} = 0.25")
        return name

    def table(self, domain, choices, axes=()):
        """A parameter indexed by some of the choices, and most often by the first."""
        chosen = [c for place, c in enumerate(choices) if self.chance(0.3 if place else 0.8)][:2]
        self.rng.shuffle(chosen)
        return element(self.param(domain, [c.size for c in chosen] + list(axes)), [c.text for c in chosen])

    def linear(self, choices):
        terms = [
            lambda: f"{self.table('real', choices)} * u[j]",
            lambda: f"X[j] @ {self.table('real', choices, ['P'])}",
            lambda: (
                f"{self.param('real', [])} * {self.pick('f[j]', *(c.text for c in choices if c.size == '2'))}"
            ),
        ]
        return f"{self.table('real', choices)} {self.pick('+', '+', '-')} {self.pick(*terms)}"

    def argument(self, domain, choices):
        def table():
            return self.table(domain, choices)

        def either():
            condition = self.pick("f[j]", "u[j] > 0", *(c.condition for c in choices))
            return f"({table()} if {condition} else {table()})"

        links = {
            "real": [lambda: self.linear(choices)] * 2 + [lambda: f"{table()} + {table()}"],
            "positive": [
                lambda: f"exp({self.linear(choices)})",
                lambda: f"{table()} {self.pick('*', '/')} e[j]",
                lambda: f"{table()} {self.pick('*', '+')} {table()}",
            ],
            "probability": [
                lambda: f"{self.pick('sigmoid', 'sigmoid', 'Phi')}({self.linear(choices)})",
                lambda: f"1 - {table()}",
                lambda: f"{table()} {self.pick('/ 2', '** 2', lambda: '* ' + table())}",
            ],
        }
        return table() if self.chance(0.55) else self.pick(either, *links[domain])

    def finite(self, size, choices):
        """A distribution over that many values."""
        if size == "2":
            return f"Bernoulli({self.argument('probability', choices)})"
        if self.chance(0.2):
            scores = f"{self.table('real', choices, [size])} + {self.param('real', [size])} * u[j]"
            return f"Categorical(softmax({scores}))"
        return f"Categorical({self.table(f'simplex({size})', choices)})"

    def family(self, domain, choices):
        if domain == "category(V)":
            return self.finite("V", choices)
        first, *rest = self.pick(*FAMILIES[domain]).split("{")
        parts = (part.split("}") for part in rest)
        return first + "".join(self.argument(kind, choices) + after for kind, after in parts)

    def emission(self, choices):
        """The lines that draw one more data variable."""
        name, self.emitted = f"y{self.emitted}", self.emitted + 1
        choices = self.rng.sample(choices, len(choices)) + [Choice("site[j]", "C")] * self.chance(0.3)
        if self.chance(0.15):
            domain, law = self.vector(choices)
            self.declarations.append(f"data {name}[n, d]: {domain}")
            return [f"{name}[j] ~ {law}"]
        domain = self.pick(
            "real", "real", "count", "count", "positive", "binary", "probability", "category(V)"
        )
        if self.chance(0.12):
            self.declarations.append(f"data {name}[n, L]: {domain}")
            return [
                "for i in range(L):",
                f"    {name}[j, i] ~ {self.family(domain, [*choices, Choice('i', 'L')])}",
            ]
        self.declarations.append(f"data {name}[n]: {domain}")
        if choices and self.chance(0.25):
            inflates = domain in ("count", "real") and self.chance(0.5)
            first = "Point(0)" if inflates else self.family(domain, choices[1:])
            second = self.family(domain, choices[1:])
            return [
                f"if {choices[0].condition}:",
                f"    {name}[j] ~ {first}",
                "else:",
                f"    {name}[j] ~ {second}",
            ]
        return [f"{name}[j] ~ {self.family(domain, choices)}"]

    def vector(self, choices):
        def mean():
            slope = f" + {self.table('real', choices, ['d', 'P'])} @ X[j]" if self.chance(0.3) else ""
            return self.table("real", choices, ["d"]) + slope

        def covariance():
            return self.pick(
                lambda: self.table("covariance(d)", choices),
                lambda: f"{self.table('covariance(d)', choices)} * e[j]",
                lambda: f"diag({self.table('positive', choices, ['d'])})",
                lambda: f"{self.table('positive', choices)} * eye(d)",
            )

        return self.pick(
            lambda: ("real", f"MvNormal({mean()}, {covariance()})"),
            lambda: (
                "real",
                f"Normal({mean()}, var={self.table('positive', choices, self.pick([], ['d']))})",
            ),
            lambda: ("count", f"Multinomial({self.table('simplex(d)', choices)})"),
            lambda: ("binary", f"Bernoulli({self.table('probability', choices, ['d'])})"),
        )

    def latent(self, name, shape, size):
        self.declarations.append(
            f"latent {element(name, shape)}: {'binary' if size == '2' else f'category({size})'}"
        )

    def row_latent(self, name, size, parents):
        self.latent(name, ["n"], size)
        self.loop([f"{name}[j] ~ {self.finite(size, parents)}"])
        return Choice(f"{name}[j]", size)

    def loop(self, lines, header="for j in range(n):"):
        self.lines += [header, *(f"    {line}" for line in lines)]

    def unconditional(self, size, choices=()):
        if size == "2":
            return f"Bernoulli({self.table('probability', choices)})"
        return f"Categorical({self.table(f'simplex({size})', choices)})"

    def chain_latent(self, name, size, parents=(), outer=()):
        self.latent(name, ["n"], size)
        self.lines.append(f"{name}[0] ~ {self.unconditional(size, outer)}")
        law = self.finite(size, [Choice(f"{name}[j-1]", size), *parents, *outer])
        self.loop([f"{name}[j] ~ {law}"], "for j in range(1, n):")
        return Choice(f"{name}[j]", size)

    # Each skeleton gives the choices that emissions may depend on.

    def no_latent(self):
        return [Choice("site[j]", "C")]

    def one_latent(self):
        return [self.row_latent("z", self.pick("K", "M", "2"), [Choice("site[j]", "C")] * self.chance(0.3))]

    def several_latents(self):
        first = self.row_latent("z", self.pick("K", "2"), [])
        return [first, self.row_latent("c", self.pick("M", "2"), [first] * self.chance(0.7))]

    def constrained_latents(self):
        first, second = self.row_latent("z", "2", []), self.row_latent("c", "M", [])
        self.loop(
            ["if f[j]:", f"    observe {self.pick('z[j] or c[j] != 1', 'c[j] >= z[j]', 'z[j] + c[j] < 3')}"]
        )
        return [first, second]

    def tabled_latent(self):
        self.row_latent("z", "3", [])
        self.declarations.append("let kind = [0, 1, 1]")
        return [Choice("kind[z[j]]", "2"), Choice("z[j]", "3")]

    def optional_latent(self):
        first = self.row_latent("z", "2", [])
        self.latent("optional", ["n"], "K")
        self.declarations.append("data w[n]: real")
        inner = [
            f"optional[j] ~ {self.finite('K', [])}",
            f"w[j] ~ {self.family('real', [Choice('optional[j]', 'K')])}",
        ]
        self.loop(
            ["if z[j]:", *(f"    {line}" for line in inner), "else:", f"    w[j] ~ {self.family('real', [])}"]
        )
        return [first]

    def cell_latents(self):
        first = self.row_latent("z", "K", [])
        self.latent("c", ["n", "L"], size := self.pick("2", "K"))
        self.declarations.append(f"data w[n, L]: {(domain := self.pick('real', 'count', 'binary'))}")
        column = Choice("i", "L")
        prior, law = (
            self.finite(size, [first, column]),
            self.family(domain, [Choice("c[j, i]", size), column, first]),
        )
        self.loop(["for i in range(L):", f"    c[j, i] ~ {prior}", f"    w[j, i] ~ {law}"])
        return [first]

    def binary_vector(self):
        self.latent("h", ["n", size := self.pick("L", "2")], "2")
        effect = self.param("probability" if (noisy_or := self.chance(0.25)) else "real", [size])
        laws = (
            lambda: ("real", f"Normal(h[j] @ {effect}, var={self.argument('positive', [])})"),
            ("binary", f"Bernoulli(sigmoid(h[j] @ {effect}))"),
            ("count", f"Poisson(exp(sum(h[j, l] * {effect}[l] for l in range({size}))))"),
        )
        none_fires = f"prod({effect}[l] ** h[j, l] for l in range({size}))"
        domain, law = ("binary", f"Bernoulli(1 - {none_fires} / 2)") if noisy_or else self.pick(*laws)
        self.declarations.append(f"data w[n]: {domain}")
        self.loop([f"h[j] ~ Bernoulli({self.param('probability', [size])})", f"w[j] ~ {law}"])
        return [Choice("h[j, 0]", "2")]

    def group_latent(self):
        self.latent("s", ["G"], size := self.pick("K", "2"))
        self.loop([f"s[g] ~ {self.unconditional(size)}"], "for g in range(G):")
        choices = [Choice("s[group[j]]", size)]
        self.declarations.append("data w[n]: real")
        self.loop([f"w[j] ~ Normal({self.param('real', [size])}[s[group[j]]], var=1)"])
        return choices + [self.row_latent("z", "2", choices)] if self.chance(0.4) else choices

    def chain(self):
        return [self.chain_latent("z", self.pick("K", "M", "2"), [Choice("site[j]", "C")] * self.chance(0.3))]

    def chain_over_table(self):
        first = self.chain_latent("z", "K")
        return [first, self.row_latent("c", "2", [first])]

    def coupled_chains(self):
        first = self.chain_latent("z", "K", [Choice("c[j-1]", "2")])
        return [first, self.chain_latent("c", "2", [self.pick(Choice("z[j-1]", "K"), first)])]

    def mixture_of_chains(self):
        self.latent("s", [], size := self.pick("M", "2"))
        self.lines.append(f"s ~ {self.unconditional(size)}")
        return [self.chain_latent("z", "K", outer=[Choice("s", size)]), Choice("s", size)]

    def text(self, skeleton):
        choices = getattr(self, skeleton)()
        for _ in range(self.pick(1, 1, 2)):
            self.loop(self.emission(choices))
        body = "\n".join(self.lines + self.extras)
        data = [
            f"data {line}" for name, line in DATA.items() if f"{name}[j]" in re.findall(r"\w+\[j\]", body)
        ]
        shown = set(
            re.findall(
                r"\w+", " ".join(data + [line for line in self.declarations if line.startswith("data")])
            )
        )
        named = set(re.findall(r"\w+", " ".join(self.declarations)))
        sizes = [f"size {name}" for name in SIZES if name in named - shown]
        return "\n".join([*sizes, *data, *self.declarations, body, ""])


SKELETONS = [
    "no_latent",
    "one_latent",
    "several_latents",
    "constrained_latents",
    "tabled_latent",
    "optional_latent",
    "cell_latents",
    "binary_vector",
    "group_latent",
    "chain",
    "chain_over_table",
    "coupled_chains",
    "mixture_of_chains",
]


def element(name, indices):
    return f"{name}[{', '.join(indices)}]" if indices else name


def random_spec(seed):
    """Successive seeds take the skeletons in turn."""
    return Composer(seed).text(SKELETONS[seed % len(SKELETONS)])
