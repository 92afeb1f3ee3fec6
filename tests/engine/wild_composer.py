"""Random specs whose arguments are any expressions of data and parameters, valid or not."""

import random
import re

VARIABLES = {
    "x": "data x[n]: real",
    "e": "data e[n]: nonnegative",
    "r": "data r[n]: probability",
    "m": "data m[n]: count",
    "f": "data f[n]: binary",
    "g": "data g[n]: category(G)",
    "X": "data X[n, d]: real",
    "P": "data P[n, d]: probability",
    "M": "data M[d, d]: real",
    "C": "data C[n]: covariance(d)",
    "V": "data V[n, d, d]: real",
    "c": "data c: positive",
    "a": "param a: real",
    "b": "param b: real",
    "s": "param s: positive",
    "h": "param h: positive",
    "t": "param t: nonnegative",
    "p": "param p: probability",
    "rho": "param rho: interval(-1, 1)",
    "B": "param B[d]: real",
    "psi": "param psi[d]: positive",
    "w": "param w: simplex(d)",
    "S": "param S: covariance(d)",
    "W": "param W[d, d]: real",
    "ga": "param ga[G]: real",
    "mu": "param mu[2]: real",
    "rate": "param rate[2]: positive",
}
# For each kind of value: its leaves, and the forms that are built from others.
GRAMMAR = {
    "real": (
        ["a", "b", "x[j]", "ga[g[j]]", "X[j] @ B", "a + b * x[j]", "f[j]", "1.5"],
        [
            "({real} + {real})",
            "({real} - {positive})",
            "{real} * {real}",
            "({real}) / {positive}",
            "log({positive})",
            "log(e[j])",
            "b * log(e[j] + {positive})",
            "abs({real})",
            "sin({real})",
            "({real} if {test} else {real})",
            "{vector} @ {vector}",
            "logdet({matrix})",
            "trace({matrix})",
            "sum({vector})",
            "prod({vector})",
            "({vector})[0]",
            "({real})**2",
            "({real})**3",
            "b * e[j]**h",
            "lgamma({positive})",
            "m[j] // 2",
            "m[j] % 3 * b",
            "sqrt(e[j] * {positive})",
            "X[j] @ inv({matrix}) @ B",
        ],
    ),
    "positive": (
        ["s", "h", "c", "2", "(t + 1)", "exp(a + b * x[j])"],
        [
            "exp({real})",
            "({positive} + {positive})",
            "{positive} * {positive}",
            "({positive} / {positive})",
            "sqrt({positive})",
            "({positive})**h",
            "(s + t * e[j])",
            "(s * e[j])",
            "(a + b * x[j])",
            "(a + b * e[j])",
            "(s + e[j]**h)",
            "({positive} if {test} else {positive})",
            "(s + ({real})**2)",
            "log(1 + exp({real}))",
            "(1 / {chance})",
            "besseli(0, {positive})",
            "x[j]",
            "(m[j] + s)",
            "(X[j] @ B)",
            "(P[j] @ psi)",
            "(X[j] @ S @ X[j])",
        ],
    ),
    "chance": (
        ["p", "r[j]", "0.3", "sigmoid(a + b * x[j])"],
        [
            "sigmoid({real})",
            "Phi({real})",
            "(1 - {chance})",
            "{chance} * {chance}",
            "exp(-{positive})",
            "(1 - exp(-s * e[j]))",
            "({chance} if {test} else 0)",
            "({chance})**m[j]",
            "(e[j] / (s + e[j]))",
            "exp(a + b * x[j])",
            "(a + b * r[j])",
            "((1 + rho) / 2)",
            "(P[j] @ w)",
            "({simplex})[0]",
        ],
    ),
    "vector": (
        ["B", "X[j]", "psi"],
        [
            "({vector} + {vector})",
            "({vector} * {real})",
            "({matrix} @ {vector})",
            "(inv({matrix}) @ {vector})",
            "diag({matrix})",
            "{simplex}",
            "(W @ X[j])",
            "exp({vector})",
            "({vector} if {test} else {vector})",
        ],
    ),
    "simplex": (
        ["w", "P[j]"],
        [
            "softmax({vector})",
            "(p * {simplex} + (1 - p) * {simplex})",
            "(w * P[j] / (w @ P[j]))",
            "(psi / sum(psi))",
            "({simplex} if {test} else {simplex})",
            "(w @ M)",
        ],
    ),
    "matrix": (
        ["S", "M", "C[j]", "V[j]", "eye(d)", "diag(psi)"],
        [
            "({matrix} + {matrix})",
            "({positive} * {matrix})",
            "inv({matrix})",
            "(W @ W.T + diag(psi))",
            "(M @ S @ M.T)",
            "(M.T @ M)",
            "({matrix} @ {matrix})",
            "W",
            "diag(P[j])",
            "(eye(d) - rho * M)",
            "({matrix} if {test} else {matrix})",
            "({matrix} * {matrix})",
            "({matrix}).T",
        ],
    ),
    "test": (
        ["f[j]", "x[j] > 0", "e[j] > 0", "m[j] % 2 == 0", "g[j] == 0"],
        ["({test} and {test})", "({test} or {test})", "(not {test})"],
    ),
}
LAWS = {
    "y[n]: real": [
        "Normal({real}, var={positive})",
        "Normal({real}, sd={positive})",
        "Laplace({real}, {positive})",
        "StudentT({positive}, {real}, {positive})",
        "VonMises({real}, {positive})",
    ],
    "y[n]: positive": [
        "Gamma({positive}, rate={positive})",
        "Exponential(rate={positive})",
        "Weibull({positive}, {positive})",
        "LogNormal({real}, sd={positive})",
    ],
    "y[n]: count": [
        "Poisson({positive})",
        "Geometric({chance})",
        "Binomial(m[j] + 3, {chance})",
        "NegativeBinomial(mean={positive}, shape={positive})",
    ],
    "y[n]: binary": ["Bernoulli({chance})"],
    "y[n]: probability": ["Beta({positive}, {positive})", "Beta(1, {positive})"],
    "y[n, d]: real": [
        "MvNormal({vector}, {matrix})",
        "MvNormal({vector}, {matrix})",
        "Normal({vector}, var={positive})",
    ],
    "y[n, d]: count": ["Multinomial({simplex})"],
    "y[n]: category(d)": ["Categorical({simplex})"],
    "y[n]: simplex(d)": ["Dirichlet({positive} * {simplex})"],
    "y[n]: covariance(d)": ["InverseWishart(d + {positive}, {matrix})"],
}
CONDITIONS = {
    "real": ["y[j] > 0", "y[j] < x[j]", "-1 < y[j] < 2"],
    "positive": ["y[j] > e[j]", "y[j] < 3"],
    "count": ["y[j] > 0", "y[j] > 0", "y[j] % 2 == 0", "y[j] <= m[j] + 2"],
}
# A latent's declaration and line, and the leaves that it adds.
LATENTS = [
    ("", "", {}),
    ("", "", {}),
    (
        "z[n]: binary",
        "z[j] ~ Bernoulli({chance})",
        {"real": ["mu[z[j]]"], "positive": ["rate[z[j]]"], "test": ["z[j]"]},
    ),
    ("z[n]: binary", "z[j] ~ Bernoulli({chance})", {"real": ["a * z[j]"], "test": ["z[j]"]}),
    (
        "z[n]: category(d)",
        "z[j] ~ Categorical({simplex})",
        {"real": ["B[z[j]]", "X[j, z[j]]"], "positive": ["psi[z[j]]"], "test": ["z[j] == 0"]},
    ),
    (
        "z[n]: real",
        "z[j] ~ Normal({real}, var={positive})",
        {"real": ["z[j]", "a + b * z[j]"], "positive": ["exp(z[j])"]},
    ),
    ("z[n]: positive", "z[j] ~ Gamma(h, rate={positive})", {"positive": ["z[j]", "(s / z[j])"]}),
    (
        "z[n]: count",
        "z[j] ~ Poisson({positive})",
        {"real": ["b * z[j]", "z[j] // 2"], "positive": ["(z[j] + s)"], "test": ["z[j] % 2 == 0"]},
    ),
]


def wild_spec(seed):
    rng = random.Random(seed)

    def filled(template, depth, leaves):
        def one(found):
            plain, built = GRAMMAR[found[1]]
            if found[1] in leaves and rng.random() < 0.4:
                return f"({rng.choice(leaves[found[1]])})"
            is_built = depth > 0 and rng.random() < 0.55
            return filled(rng.choice(built), depth - 1, leaves) if is_built else f"({rng.choice(plain)})"

        return re.sub(r"\{(\w+)\}", one, template)

    latent, line, leaves = rng.choice(LATENTS)
    outcome = rng.choices(list(LAWS), [5, 2, 5, 2, 1, 4, 1, 1, 1, 1])[0]
    domain = outcome.removeprefix("y[n]: ")

    def draw():
        is_truncated = (
            domain in CONDITIONS and rng.random() < 0.2 and not latent.endswith(("real", "positive", "count"))
        )
        given = f" given {rng.choice(CONDITIONS[domain])}" if is_truncated else ""
        return f"y[j] ~ {filled(rng.choice(LAWS[outcome]), 2, leaves)}{given}"

    lines = [filled(line, 1, {})] * bool(line)
    if rng.random() < 0.3:
        first = "y[j] ~ Point(0)" if domain in ("real", "count") and rng.random() < 0.5 else draw()
        lines += [f"if {filled('{test}', 0, leaves)}:", f"    {first}", "else:", f"    {draw()}"]
    else:
        lines.append(draw())
    body = "for j in range(n):\n" + "".join(f"    {each}\n" for each in lines)
    used = set(re.findall(r"\w+", body))
    declarations = [
        f"data {outcome}",
        *[f"latent {latent}"] * bool(latent),
        *(VARIABLES[name] for name in VARIABLES if name in used),
    ]
    has_d = any(re.search(r"\bd\b", each) for each in declarations if each.startswith("data"))
    return "\n".join([*["size d = 2"] * (not has_d), *declarations, body])
