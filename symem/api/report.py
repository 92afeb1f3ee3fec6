"""One HTML page with all of a fit: no script, and nothing to fetch."""

from __future__ import annotations

from base64 import b64encode
from html import escape
from typing import TYPE_CHECKING

from symem.api.summary import estimates_html, facts_html, remarks_html
from symem.data.dataset import Dataset
from symem.data.wording import printable
from symem.fitting.record import FitRecord
from symem.pictures.plotting import pictures_that_apply

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CAPTIONS = {
    "states": "The data in its order, and below it the posterior of each latent, given the whole sequence.",
    "regression": "The outcome against each covariate, with what the fit predicts of it.",
    "pairs": "For each component, the smallest regions that hold half and nine tenths of its probability.",
    "density": "The distribution of each column under the fit, over that of the data.",
    "latents": "What the data says of each latent, under the estimates.",
    "bounds": "An E-step finds a lower bound that touches the objective, and an M-step moves to its peak.",
    "iterations": "The fit at the start and after some iterations, each with its objective.",
    "history": "The climb of the best start. No iteration lowers the objective.",
}
PAGE = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 17px/1.5 "Latin Modern Roman", Cambria, Georgia, serif; color: #222; background: white;
  max-width: 46em; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; }}
nav a {{ margin-right: 1.2em; color: #0072b2; }}
section, .symem-derivation h1 {{ margin-top: 1.6em; }}
section > h2, .symem-derivation h1 {{ font-size: 1.45em; border-bottom: 1px solid #c9ced6; }}
.symem-derivation h2 {{ font-size: 1.2em; }}
table {{ display: block; overflow-x: auto; border-collapse: collapse; margin: .4em 0 1.2em;
  font: 14px/1.4 system-ui, sans-serif; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .2em 1.6em .2em 0; text-align: left; vertical-align: top; }}
th {{ border-bottom: 1px solid #222; }}
#estimates td {{ white-space: nowrap; }}
#estimates p {{ margin-bottom: 0; }}
#fit td:first-child {{ color: #666; white-space: nowrap; }}
.note, .warning {{ font-size: .9em; border-left: 4px solid #c9ced6; padding: .2em .8em; }}
.warning {{ border-color: #d55e00; background: #fdf3ec; }}
figure {{ margin: 1.6em 0; break-inside: avoid; }}
img {{ width: 100%; }}
figcaption {{ font-size: .9em; color: #555; }}
pre {{ font-size: 13px; background: #f4f5f7; padding: 1em; overflow-x: auto; }}
</style>
</head>
<body>
<h1>{title}</h1>
<nav><a href="#estimates">Estimates</a> <a href="#pictures">Pictures</a> <a href="#spec">Spec</a>
<a href="#derivation">Derivation</a></nav>
<section id="fit">
{facts}
{remarks}
</section>
<section id="estimates">
<h2>Estimates</h2>
{estimates}
</section>
<section id="pictures">
<h2>Pictures</h2>
{pictures}
</section>
<section id="spec">
<h2>Spec</h2>
<pre>{spec}</pre>
</section>
<section id="derivation">
{derivation}</section>
</body>
</html>
"""


def report_html(fit: FitRecord, dataset: Dataset | None) -> str:
    pictures = [_figure_html(figure, CAPTIONS[kind]) for kind, figure in pictures_that_apply(fit, dataset)]
    if dataset is None:
        pictures.append('<p class="note">This fit does not hold its data, which the other pictures need.</p>')
    elif dataset is fit.sample:
        pictures.insert(0, '<p class="note">The data was streamed, and these show a sample of it.</p>')
    return PAGE.format(
        title=escape(f"The fit of {printable(fit.model.name)}"),
        facts=facts_html(fit),
        remarks=remarks_html(fit),
        estimates=estimates_html(fit),
        pictures="\n".join(pictures),
        spec=escape(fit.model.text.rstrip()),
        derivation=fit.model.derive().html_body(),
    )


def _figure_html(figure: Figure, caption: str) -> str:
    """As an image, so that the identifiers inside one drawing cannot clash with another's."""
    from symem.pictures.canvas import rendered

    source = f"data:image/svg+xml;base64,{b64encode(rendered(figure, 'svg')).decode()}"
    image = f'<img alt="{escape(figure.get_suptitle())}" src="{source}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
