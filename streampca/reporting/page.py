"""The report's page: what each section holds. page.html lays it out."""

from __future__ import annotations

import io
import re
import threading
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import jinja2
import matplotlib.style
from markupsafe import Markup

from streampca.location import redact
from streampca.reporting import grid_plots, overview, style
from streampca.reporting.plots import Plots
from streampca.store.ledger import Ledger
from streampca.store.schema import settings_to_json

_LISTED_COMPONENTS = 100
_LISTED_INPUTS = 20
# Text stays text, for the browser to draw in any script; fixed ids make equal pages equal.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "streampca", "savefig.dpi": 144}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
# matplotlib takes those settings from a global.
_drawing = threading.Lock()
_DIAGNOSTICS = {
    "reconstruction_error": "Error",
    "hotelling_t2": "T²",
    "log_likelihood": "Log-likelihood",
}


def page(plots: Plots, name: str, run: Mapping[str, Any], ledgers: Mapping[str, Ledger]) -> str:
    model = plots.model
    with _drawing, matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figures = _figures(plots)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streampca.reporting", ""), autoescape=True, trim_blocks=True
    )
    return environment.get_template("page.html").render(
        name=name,
        model=model,
        figures=figures,
        headline=overview.headline(model),
        variances=overview.variance_rows(model, _LISTED_COMPONENTS),
        measurements=overview.measurements(model, run),
        sampled=plots.sample.describe() if "scores" in figures else None,
        extremes=_extremes(plots) if "outliers" in figures else {},
        settings=_settings(plots),
        inputs={title: _inputs(ledger) for title, ledger in ledgers.items()},
        version=version("streampca"),
    )


def _figures(plots: Plots) -> dict[str, Markup]:
    model, wanted = plots.model, ["scree", "loadings"]
    if grid_plots.has_picture(model.features):
        wanted.append("components")
    leading = list(range(min(3, model.n_components)))
    if plots.samples("scores") is not None and len(plots.sampled_scores(leading)[1]):
        wanted += ["scores", "scores_3d"] if len(leading) == 3 else ["scores"]
    if plots.samples("hotelling_t2") is not None and len(plots.extremes["hotelling_t2"]["row"]):
        wanted.append("outliers")
    return {name: _svg(getattr(plots, name)()) for name in wanted}


def _svg(figure: style.Plot) -> Markup:
    """matplotlib escapes the text. Within HTML, SVG needs no preamble and no namespaces."""
    figure.savefig(text := io.StringIO(), format="svg", metadata=_NO_METADATA)
    width, height = figure.get_size_inches() * 72
    share = figure.get_figwidth() / style.WIDTH
    body = re.split(r"<svg [^>]*>", text.getvalue(), maxsplit=1)[1]
    return Markup(f'<svg viewBox="0 0 {width:g} {height:g}" width="{share:.0%}">{body}')


def _extremes(plots: Plots) -> dict[str, list[list[str]]]:
    tables, ids = {}, plots.samples("sample_id")
    for measure, rows in plots.extremes.items():
        columns = [["Row", *map(str, rows["row"])]]
        if ids is not None:
            names = [ids.attrs.get("long_name", "Id"), *style.spelled(rows["sample_id"])]
            columns.insert(0, [style.legible(name, 200) for name in names])
        columns += [[head, *(f"{v:.5g}" for v in rows[n])] for n, head in _DIAGNOSTICS.items()]
        tables[measure] = list(map(list, zip(*columns, strict=True)))
    return tables


def _settings(plots: Plots) -> dict[str, str]:
    shown = {}
    for name, value in settings_to_json(plots.model.settings).items():
        if isinstance(value, dict):
            value = f"an array, with digest {value['xxh3']}"
        elif isinstance(value, list):
            value = ", ".join(value) or None
        elif isinstance(value, bool):
            value = str(value).lower()
        if value is not None:
            shown[name] = style.legible(redact(str(value)), 300)
    return shown


def _inputs(ledger: Ledger) -> list[list[str]]:
    """The first and the last, which in a long history are the oldest and the newest."""

    def lines(part: Ledger) -> list[list[str]]:
        names = (style.legible(name, 200) for name in part.names)
        return [[name, f"{rows:,}"] for name, rows in zip(names, part.rows, strict=True)]

    header, half = ["Input", "Rows"], _LISTED_INPUTS // 2
    if len(ledger) <= _LISTED_INPUTS:
        return [header, *lines(ledger)]
    between = [f"… {len(ledger) - 2 * half:,} more", f"{ledger.rows[half:-half].sum():,}"]
    return [header, *lines(ledger[:half]), between, *lines(ledger[-half:])]
