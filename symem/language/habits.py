"""What users of Stan, BUGS, PyMC, R and SciPy type first, and how a spec says it. It serves only messages."""

from __future__ import annotations

import re
from collections.abc import Collection

# By a name of the language, its names elsewhere: in lower case, and without underscores.
SYNONYMS = {
    "Normal": "gaussian gauss norm dnorm n stdnormal",
    "MvNormal": "multivariatenormal multivariategaussian multinormal mvn mvnorm dmnorm dmvnorm",
    "LogNormal": "lnorm dlnorm lognorm",
    "Categorical": "cat dcat discrete multinoulli",
    "Multinomial": "dmulti dmultinom",
    "Bernoulli": "bern dbern",
    "Binomial": "bin binom dbin dbinom",
    "NegativeBinomial": "negbinomial negbinomial2 negbin nbinom dnegbin dnbinom",
    "Poisson": "pois dpois",
    "Geometric": "geom dgeom",
    "Exponential": "exp expon dexp",
    "InverseGamma": "invgamma",
    "InverseGaussian": "wald invgauss",
    "InverseWishart": "invwishart",
    "Uniform": "unif dunif",
    "Laplace": "doubleexponential ddexp",
    "StudentT": "t dt student",
    "Weibull": "dweib",
    "Dirichlet": "ddirch ddirich",
    "Point": "deterministic diracdelta",
    "log": "ln",
    "sigmoid": "invlogit ilogit expit logistic plogis",
    "Phi": "pnorm ndtr",
    "lgamma": "gammaln loggam loggamma",
    "abs": "fabs",
    "inv": "inverse solve",
    "logdet": "logdeterminant",
    "eye": "identity",
    "len": "length",
    "real": "float double numeric continuous vector matrix",
    "count": "int integer",
    "binary": "bool boolean logical",
    "probability": "prob unit",
    "category": "factor",
    "covariance": "cov covmatrix",
    "param": "par theta",
    "data": "observed",
    "latent": "hidden",
}
# Of the arguments of a distribution, and of them alone.
KEYWORDS = {
    "mean": "mu loc meanlog",
    "sd": "sigma scale std sdlog",
    "var": "variance sigma2",
    "scale": "sigma sd",
    "cov": "sigma covariance",
    "rate": "lam lambda mu beta",
    "shape": "alpha",
    "df": "nu",
    "p": "prob probs theta",
    "trials": "n size",
    "low": "lower min",
    "high": "upper max",
}
# Where the arguments mean something else, the name alone would lead to another model.
CAUTIONS = {
    "dnorm": "A precision tau, as in BUGS, is var=1 / tau",
    "dlnorm": "A precision tau, as in BUGS, is var=1 / tau",
    "dmnorm": "It takes the covariance, not the precision",
    "dbin": "It takes the trials first",
    "dt": "It takes (df, mean, scale)",
    "dweib": "It takes (shape, scale)",
    "ddexp": "It takes (mean, scale)",
}
FORMULAS = {
    "pow": "x ** y",
    "square": "x ** 2",
    "logit": "log(p / (1 - p))",
    "log1p": "log(1 + x)",
    "dot": "x @ y",
    "dotproduct": "x @ y",
    "inprod": "x @ y",
    "ifelse": "a if condition else b",
    "max": "a if a > b else b",
    "min": "a if a < b else b",
    "c": "[a, b]",
}
LONGEST_LINE = 300  # that is rewritten; the patterns may backtrack
DECLARED = (
    r"^(?:array\[(?P<outer>[^]]+)\] *)?{}(?:\[(?P<inner>[^]]+)\])? +(?P<name>\w+)(?:\[(?P<last>[^]]+)\])?$"
)
STAN_DOMAINS = {
    "": "real",
    "<lower=0>": "positive",
    "<lower=0,upper=1>": "probability",
}


def folded(name: str) -> str:
    return name.casefold().replace("_", "")


def synonym(name: str, known: Collection[str], table: dict[str, str] = SYNONYMS) -> str | None:
    return next((own for own in table if own in known and folded(name) in table[own].split()), None)


def _declaration(found: re.Match[str]) -> str:
    """Stan's. Its block gives the role, so a parameter is a guess."""
    axes = [found[key] for key in ("outer", "last", "inner") if found[key]]
    domain = STAN_DOMAINS.get((found["bounds"] or "").replace(" ", ""))
    if found["kind"] in ("simplex", "cov_matrix") and axes:
        domain = f"{'simplex' if found['kind'] == 'simplex' else 'covariance'}({axes.pop()})"
    if found["kind"] == "int":
        return f"data {found['name']}[{', '.join(axes)}]: count" if axes else f"size {found['name']}"
    shape = f"[{', '.join(axes)}]" * bool(axes)
    return f"param {found['name']}{shape}: {domain or 'interval(low, high)'}"


def _truncation(found: re.Match[str]) -> str:
    low, high = found["low"].strip(), found["high"].strip()
    bounds = f"{low} < " * bool(low) + found["target"] + f" < {high}" * bool(high)
    return f"{found['target']} ~ {found['law']} given {bounds}"


REWRITES = (
    (r"^(//|/\*)(.*?)(\*/)?$", r"#\2"),
    (r"; *(//.*)?$", ""),
    (r"\b(np|numpy|math)\.pi\b", "PI"),
    (r"\b(pm|pymc|np|numpy|math|stats|pt|tt|torch|dist)\.(math\.)?(?!T\b)(?=\w)", ""),
    (r"%\*%", "@"),
    (r"(?<=\w)\[\]", ""),
    (r"^for *\(? *(\w+) +in +(?:1 *: *)?(\w+) *\)? *[:{]?$", r"for \1 in range(\2):"),
    (r"^if *\((.*)\) *\{$", r"if \1:"),
    (r"^target *\+= *", "factor "),
    (r"^(?P<target>[^~]+?) *~ *(?P<law>.*\)) *T[\[(](?P<low>[^,]*),(?P<high>[^,]*)[\])]$", _truncation),
    (r"^(?:int +)?(\w+) *(?:=|<-) *([1-9]\d*)$", r"size \1 = \2"),
    (r"^(\w+(?:\[.*?\])?) *(?:=|<-) *((?!Phi\()[A-Z]\w+\(.*)", r"\1 ~ \2"),
    (r"^(?:real +)?(\w+)(?:\[[^]]*\])? *(?:=(?!=)|<-) *", r"let \1 = "),
    (
        DECLARED.format(r"(?P<kind>int|real|vector|matrix|simplex|cov_matrix)(?P<bounds><[^>]*>)?"),
        _declaration,
    ),
    (r": *(simplex|category|covariance)\[(\w+)\]$", r": \1(\2)"),
    (r"^((?:data|latent|param) +\w+) *: *(\w+)(\[[^]]+\])$", r"\1\3: \2"),
)


def rewritten(line: str) -> str | None:
    """The remedy for a line in the manner of another language."""
    line = before = line.partition("#")[0].strip()
    if len(line) > LONGEST_LINE:
        return None
    if re.fullmatch(r"(model|data|parameters|transformed \w+) *\{|\}|with .*Model\(.*|import .*", line):
        return "remove the line; a spec is its declarations and statements, and indentation makes blocks"
    for pattern, replacement in REWRITES:
        line = re.sub(pattern, replacement, line)
    if line == before or not line:
        return None
    asides = {
        "size": "a constant that is no size takes let",
        "param": "or with data, if it is observed",
        "let": "a let has no index, and stands for its value in each turn of a loop",
        "for": "indices start at 0",
    }
    opener = line.partition(" ")[0]
    is_news = opener in asides and (opener == "for" or not before.startswith(opener))
    return f"write the line as `{line}`" + (f"; {asides[opener]}" if is_news else "")
