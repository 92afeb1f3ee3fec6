"""The printed forms: what they say, that they fit, and that a spec's text stays text."""

import json
import re
import shutil
import subprocess
from functools import cache
from html.parser import HTMLParser

import pytest

from symem.cli import run
from symem.errors import SymemError
from symem.pipeline import derive
from symem.render.document import DerivationDocument, update_texts
from symem.render.formats.latex import PREAMBLE
from symem.render.formats.text import text_document, text_formula
from symem.render.formula import Big, Letter, Symbol, over, times
from symem.render.outline import show
from symem.render.writing.style import Style
from tests.bundled import bundled_model
from tests.render.reader import SPECS, derived


@cache
def document(name):
    return DerivationDocument(derived(name))


def flowing(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("name", "param", "formula"),
    [
        ("three_coin", "pi", "π⁽ⁱ⁺¹⁾ = (1/n) ∑ⱼ γⱼ"),
        ("three_coin", "p", "p⁽ⁱ⁺¹⁾ = ∑ⱼ γⱼ yⱼ / ∑ⱼ γⱼ"),
        ("three_coin", "q", "q⁽ⁱ⁺¹⁾ = ∑ⱼ (1−γⱼ) yⱼ / ∑ⱼ (1−γⱼ)"),
        ("gmm", "w", "wₖ⁽ⁱ⁺¹⁾ = Nₖ/n,  Nₖ = ∑ⱼ γⱼₖ"),
        ("gmm", "Sigma", "Σₖ⁽ⁱ⁺¹⁾ = (1/Nₖ) ∑ⱼ γⱼₖ (xⱼ − μₖ⁽ⁱ⁺¹⁾)(xⱼ − μₖ⁽ⁱ⁺¹⁾)ᵀ"),
        ("hmm_categorical", "A", "Aₖₗ⁽ⁱ⁺¹⁾ = ∑ₜ₌₂ᵀ ξₜₖₗ / ∑ₜ₌₂ᵀ γₜ₋₁,ₖ"),
        ("gmm_hmm", "w", "wₖₘ⁽ˢ⁺¹⁾ = Nₖₘ / ∑ₜ γₜₖ"),
        ("factor_analysis", "W", "W̃⁽ⁱ⁺¹⁾ = (∑ⱼ xⱼ 𝔼[z̃ⱼ]ᵀ)(∑ⱼ 𝔼[z̃ⱼ z̃ⱼᵀ])⁻¹"),
        ("linear_dynamical_system", "A", "A⁽ⁱ⁺¹⁾ = (∑ₜ₌₂ᵀ 𝔼[xₜ xₜ₋₁ᵀ])(∑ₜ₌₂ᵀ 𝔼[xₜ₋₁ xₜ₋₁ᵀ])⁻¹"),
        ("student_t", "nu", "n log(ν/2) − n ψ(ν/2) + ∑ⱼ [𝔼[log uⱼ] − 𝔼[uⱼ]] + n = 0"),
        ("gamma_mixture", "alpha", "Nₖ log βₖ − Nₖ ψ(αₖ) + ∑ⱼ γⱼₖ log xⱼ = 0"),
        ("sticky_chain", "stay", "stay⁽ⁱ⁺¹⁾ = (1/(T − 1)) ∑ₜ₌₂ᵀ ∑ₖ ξₜₖₖ"),
        ("awkward_phrases", "mu", "μ⁽ⁱ⁺¹⁾ = ∑ⱼ γⱼ₂ xⱼ / ∑ⱼ γⱼ₂"),
        ("gmm_map", "w", "wₖ⁽ⁱ⁺¹⁾ = (Nₖ + 9)/(n + 9K)"),
        ("truncated_mixture", "w", "wₖ⁽ⁱ⁺¹⁾ = (∑ⱼ mⱼ γ̃ⱼₖ + Nₖ) / (n + ∑ⱼ mⱼ)"),
        (
            "marginal_factors",
            "W",
            "∑ⱼ (diag(ψ) + W Wᵀ)⁻¹ xⱼ xⱼᵀ (diag(ψ) + W Wᵀ)⁻¹ W − n (diag(ψ) + W Wᵀ)⁻¹ W",
        ),
    ],
)
def test_updates_have_the_textbooks_form(name, param, formula):
    assert update_texts(derived(name))[param].startswith(formula)


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("three_coin", "∂Q/∂π = ∑ⱼ [γⱼ/π − (1−γⱼ)/(1−π)]"),
        ("three_coin", "zⱼ [log π + yⱼ log p + (1−yⱼ) log(1−p)]"),
        ("three_coin", "the exact maximum"),
        ("hmm_categorical", "A Lagrange multiplier λₖ"),
        ("student_t", "uⱼ | Y, θ⁽ⁱ⁾ ∼ Gamma(shape = aⱼ, rate = bⱼ)"),
        ("student_t", "aⱼ = (ν + 1)/2"),
        ("priors", "conditional maximisation"),
        ("background_class", "𝒩(xⱼ | μₖ, 1) if k ≠ 1"),
        ("negative_binomial_mixture", "− (rₖ + xⱼ) log(1 + μₖ/rₖ)] − ∑ⱼ log xⱼ!"),
        ("mvn_missing", "𝔼[xⱼₘ | xⱼₒ] = μₘ + Σₘₒ Σₒₒ⁻¹ (xⱼₒ − μₒ)"),
        ("mvn_missing", "Cov(xⱼₘ | xⱼₒ) = Σₘₘ − Σₘₒ Σₒₒ⁻¹ Σₒₘ"),
        ("mvn_missing", "∑ⱼ [𝔼[xⱼ xⱼᵀ] − 𝔼[xⱼ](μ⁽ⁱ⁺¹⁾)ᵀ"),
        ("linear_dynamical_system", "fₜ = aₜ + Kₜ (yₜ − C aₜ)"),
        ("factor_analysis", "xⱼₒ | Z ∼ Normal(aⱼₒ, Ψₒₒ)"),
        ("factor_analysis", "𝔼[g(xⱼ, Z)] = 𝔼[𝔼[g(xⱼ, Z) | xⱼₒ, Z] | xⱼₒ]"),
        ("abo_alleles", "leaving out any term of probability 0"),
        ("switching_autoregression", "aₜₖₗ = Aₖₗ 𝒩("),
        ("two_sensors", "Its precision has the blocks"),
        ("cure_model", "hⱼ₀ = 1 "),
        ("cure_model", "For j = 1, …, n: at_riskⱼ ∼ Bernoulli(p) at_riskⱼ = 1 observed if diedⱼ = 1 "),
        ("cure_model", "∫ 𝕀(diedⱼ = 0 or at_riskⱼ = 1)(p rate)^at_riskⱼ"),
        ("three_coin", "γⱼ = P(zⱼ = 1 | Y, θ⁽ⁱ⁾) = π p^yⱼ (1−p)^(1−yⱼ) /"),
        ("second_order", "aₜₖₗₘ = Aₖₗₘ if t ≠ 2 bₜₖ"),
        ("beta_binomial", "(xⱼ + α − 1) 𝔼[log pⱼ]"),
        ("von_mises_mixture", "VonMises(x | μ, κ) = (1/(2π I₀(κ)))"),
        ("sticky_chain", "(1 1ᵀ − I)"),
        ("awkward_phrases", "xⱼ ∼ Normal(φ, var = s²) if zⱼ = 1 "),
        ("awkward_phrases", "tr(S⁻¹)"),
        ("censored_cells", "𝔼[xⱼᵢ | zⱼ = k]"),
        ("gmm", "fⱼₖ = wₖ 𝒩(xⱼ | μₖ, Σₖ)"),
        ("gmm", "𝒩(x | μ, Σ) = (1/((2π)^(d/2) √|Σ|)) exp(−(1/2)(x − μ)ᵀ Σ⁻¹ (x − μ))"),
        ("zero_inflated_poisson", "fⱼ₀ = (1−π) Poisson(xⱼ | rate)"),
        ("factor_analysis", "V = (Wᵀ Ψ⁻¹ W + I)⁻¹"),
        ("factor_analysis", "hⱼ = 𝒩(xⱼ | μ, Ψ + W Wᵀ)"),
        ("factor_analysis", "W̃ = [μ W]"),
        ("factor_analysis", "𝔼[z̃ⱼ z̃ⱼᵀ] = [1, 𝔼[zⱼ]ᵀ; 𝔼[zⱼ], 𝔼[zⱼ zⱼᵀ]]"),
        ("random_slopes", "∑[j: groupⱼ = g] x̃ⱼ x̃ⱼᵀ"),
        ("dawid_skene", "∏[j: itemⱼ = i] confusion[raterⱼ,k,labelⱼ]"),
        ("linear_dynamical_system", "L(θ⁽ⁱ⁾) = ∑ₜ log 𝒩(yₜ | C aₜ, Sₜ)"),
        ("hmm_categorical", "L(θ⁽ⁱ⁾) = ∑ₜ log cₜ"),
        ("hmm_categorical", "│ β[T,k] = 1 │"),
        ("hmm_categorical", "So its factor leaves the likelihood"),
        ("linear_dynamical_system", "The forward formulas share one loop"),
        ("two_normals", "InverseGamma(shape"),
        ("truncated_mixture", "κⱼ = P(xⱼ > 0 | θ⁽ⁱ⁾) = 1 − ∑ₖ gⱼₖ mⱼ = (1−κⱼ)/κⱼ"),
    ],
)
def test_the_steps_say(name, sentence):
    assert sentence in flowing(document(name).text(steps=True))


def test_no_element_of_our_symbols_reads_as_a_parameter():
    spec = SPECS["local_level"].read_text(encoding="utf-8").replace("start", "a1")
    text = flowing(DerivationDocument(derive(spec, check=False)).text())
    assert "α₁ = a₁" in text and "aₜ" not in text


def test_stacked_regressors_are_used_only_as_the_columns_that_are_defined():
    spec = """data y[m, r], x[m, r]: real
param a, b: real
for g in range(m):
    for j in range(r):
        y[g, j] ~ Normal(a + b * x[g, j], var=1)
"""
    text = flowing(DerivationDocument(derive(spec, check=False)).text())
    assert "x̃[g,j] x̃[g,j]ᵀ" in text and "x̃_g" not in text


@pytest.mark.parametrize(
    ("latex", "letter"),
    [
        (r"\sigma^2_e", Letter("σ", "e", True)),
        (r"\sigma_{e}^{2}", Letter("σ", "e", True)),
        (r"\sigma^2_\varepsilon", Letter("σ", "ε", True)),
        (r"a_{\alpha}", Letter("a", "α")),
        (r"a_{1^2}", Letter("s", latex=r"a_{1^2}")),
        (r"a_\star", Letter("s", latex=r"a_\star")),
        (r"\S", Letter("s", latex=r"\S")),
    ],
)
def test_a_letter_with_a_subscript_and_a_square_shows_in_every_format(latex, letter):
    assert Style({"s": latex}).letters(["s"]) == {"s": letter}


def test_a_parameter_that_is_wholly_fixed_has_no_update():
    spec = SPECS["normal"].read_text(encoding="utf-8") + "fix sigma2 = 4\n"
    fixed = DerivationDocument(derive(spec, check=False))
    assert "The spec fixes σ²." in fixed.text() and "∂Q/∂σ²" not in fixed.text(steps=True)
    assert json.loads(fixed.render("json"))["updates"]["sigma2"]["text"] == "σ² = 4"


def test_rabiners_letters_come_from_the_options_or_from_the_loops(capsys):
    run(["derive", "hmm_categorical", "--symbol", "A=a", "--symbol", r"start=\pi", "--index", "K=i,j"])
    assert "πᵢ⁽ˢ⁺¹⁾ = γ₁ᵢ aᵢⱼ⁽ˢ⁺¹⁾ = ∑ₜ₌₂ᵀ ξₜᵢⱼ" in flowing(capsys.readouterr().out)
    spec = SPECS["hmm_categorical"].read_text(encoding="utf-8")
    spec += "for i in range(K):\n    A[i] ~ Dirichlet(2)\n"
    assert update_texts(derive(spec, check=False))["A"].startswith("Aᵢⱼ")


def test_a_name_takes_the_users_latex_and_keeps_its_letter_from_ours():
    own = DerivationDocument(derived("gmm"), Style({"mu": r"\hat{\gamma}", "w": r"\pi"}))
    assert (
        r"{\hat{\gamma}}_{k}^{(i + 1)} = \frac{1}{N_{k}} \sum_{j = 1}^{n} \tau_{jk}"
        in own.latex().replace("&", " ").replace("  ", " ")
    )
    assert "πₖ⁽ⁱ⁺¹⁾" in own.text() and "(2π)" in own.text()


@pytest.mark.parametrize(
    ("style", "says"),
    [
        (Style({"sigma": "s"}), "did you mean Sigma"),
        (Style({"mu": r"\bar{m"}), "balanced braces"),
        (Style({"mu": "$m$"}), "balanced braces"),
        (Style({"mu": "m", "w": "m"}), "same symbol"),
        (Style(indices={"L": "i"}), "no size L"),
        (Style(indices={"K": "ab"}), "single letters"),
        (Style(indices={"K": "x"}), "another meaning"),
    ],
)
def test_a_symbol_that_cannot_be_is_refused(style, says):
    with pytest.raises(SymemError, match=says):
        DerivationDocument(derived("gmm"), style)


def test_the_text_refers_to_numbered_equations():
    coins = document("three_coin")
    fragment, whole = coins.latex(steps=True), coins.latex(steps=True, standalone=True)
    labels = re.findall(r"\\label\{(.*?)\}", fragment)
    (cited,) = set(re.findall(r"The terms of \\eqref\{(.*?)\}", fragment))
    before = fragment[: fragment.index(rf"\label{{{cited}}}")].rpartition(r"\begin")[2]
    assert before.partition("\n")[2].startswith(r"Q(\theta") and len(set(labels)) == len(labels)
    number = f"({labels.index(cited) + 1})"
    assert f"The terms of {number}" in whole and f"The terms of {number}" in coins.html(steps=True)
    assert f"<span>{number}</span>" in coins.html(steps=True)


def test_a_variable_is_not_taken_for_a_function_or_an_index():
    text = document("awkward_phrases").text()
    assert "normal density" not in text and "ₛ" not in text


def test_a_ratio_of_sums_that_breaks_across_lines_is_bracketed():
    total = Big("sum", Symbol(Letter("j")), times(*(Symbol(Letter(name * 9)) for name in "abcde")))
    top, bottom = map(str.strip, text_document([show(over(total, total))]).splitlines())
    assert bottom == f"/ {top}" and top[0] + top[-1] == "()"


def test_a_product_over_a_slash_is_bracketed():
    j, a, b = (Symbol(Letter(name)) for name in "jab")
    assert text_formula(over(Big("product", j, a), b)) == "(∏ⱼ a) / b"


def test_the_working_is_shown_on_request_by_either_route():
    coins = document("three_coin")
    assert "Jensen" not in str(coins)
    assert "B(θ, θ⁽ⁱ⁾)" in coins.text(steps=True)
    assert "any distribution g(Z)" in flowing(coins.text(steps=True, route="distribution"))  # q is a coin


@pytest.mark.parametrize("options", [{"format": "pdf"}, {"format": "text", "route": "scenic"}])
def test_an_unknown_choice_is_refused_with_the_known_ones(options):
    with pytest.raises(SymemError, match="choose"):
        document("three_coin").render(**options)


def test_json_gives_each_parameter_its_kind():
    updates = json.loads(document("gamma_mixture").render("json"))["updates"]
    assert {name: update["kind"] for name, update in updates.items()} == {
        "w": "closed",
        "alpha": "numeric",
        "beta": "closed",
    }
    assert updates["w"]["latex"].startswith(
        r"w_{k}^{(i + 1)} = \frac{N_{k}}{n}, \quad N_{k} = \sum_{j = 1}^{n}"
    )


def test_no_letter_of_the_derivation_is_one_of_the_specs():
    text = flowing(document("clashing_names").text())
    assert "τₜₗ = Pr(γₜ = l | D, Θ⁽ˢ⁾)" in text
    assert "𝒬(Θ, Θ⁽ˢ⁾)" in text
    assert "log(2π)" in text and "ϖ⁽ˢ⁺¹⁾" in text
    assert "mu⁽ˢ⁺¹⁾" in text and "μ⁽ˢ⁺¹⁾" in text


@pytest.mark.parametrize("name", ["gmm_hmm", "clashing_names"])
def test_text_fits_a_terminal(name):
    assert max(map(len, document(name).text(steps=True).splitlines())) < 80


def test_html_is_well_formed_and_inert():
    class Tags(HTMLParser):
        seen, open = set(), []

        def handle_starttag(self, tag, attributes):
            assert not {"src", "href"} & dict(attributes).keys()
            self.seen.add(tag)
            self.open += [tag] * (tag != "meta")

        def handle_endtag(self, tag):
            assert self.open.pop() == tag

    page = document("clashing_names").html(steps=True)
    Tags().feed(page)
    assert "math" in Tags.seen and not {"script", "b", "link"} & Tags.seen and not Tags.open
    assert document("clashing_names").html_body(steps=True) in page


def test_markdown_keeps_a_specs_text_from_becoming_markup():
    markdown = document("clashing_names").markdown(steps=True)
    prose = re.sub(r"```math\n[^`]*```|\$`[^`]*`\$", "", markdown).replace("**", "")
    assert not set(prose) & set("<*`$\\")


def test_jupyter_gets_html_and_latex():
    coins = document("three_coin")
    assert "<math" in coins._repr_html_() and "<html" not in coins._repr_html_()
    assert r"\pi^{(i + 1)}" in coins._repr_latex_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_line_past_the_margin(tmp_path):
    terms = " + ".join(f"slope{place} * x[j, {place}]" for place in range(12))
    names = ", ".join(f"slope{place}" for place in range(12))
    wide = f"data y[n], x[n, 12]: count\nparam {names}: real\n"
    wide += f"for j in range(n):\n  y[j] ~ Normal({terms}, sd=1)\n"
    documents = [document(name) for name in ("gmm_hmm", "t_mixture", "clashing_names")]
    documents.append(DerivationDocument(derive(wide, check=False)))
    body = "\n".join(each.latex(steps=True) for each in documents)
    assert r"\input" not in body and r"\documentclass" not in body
    assert documents[0].latex(standalone=True).startswith(PREAMBLE)
    (tmp_path / "all.tex").write_text(f"{PREAMBLE}{body}\\end{{document}}\n", encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "all.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0 and "Overfull" not in run.stdout, run.stdout[-2000:]


def test_a_let_that_names_a_category_counts_from_1():
    spec = SPECS["poisson_mixture"].read_text(encoding="utf-8").replace("rate[z[j]]", "rate[c]")
    spec = spec.replace("    x[j] ~", "    let c = z[j]\n    x[j] ~")
    text = " ".join(DerivationDocument(derive(spec, "named", check=False)).text().split())
    assert "c = zⱼ j = 1, …, n xⱼ ∼ Poisson(rate_c)" in text


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("logistic_mixed", r"\leftarrow"),
        ("lda", r"\mathcal{L}"),
        ("crossed_effects", r"\mathbb{E}[u_{\mathit{subject}_{j}} v_{\mathit{item}_{j}}] &="),
    ],
)
def test_latex_has_every_sign_and_moment(name, wanted):
    latex = bundled_model(name).derive().latex(steps=True)
    assert wanted in latex
    assert r"\langle" not in latex
