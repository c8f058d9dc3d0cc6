"""A model in a few lines, for the report and for notebooks. Needs no optional library."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from typing import Any

from streampca.facts import accuracy_text, fact_lines, variance_columns
from streampca.model.model import Model

_NOTEBOOK_COMPONENTS = 5


def headline(model: Model) -> dict[str, str]:
    return {
        "rows fitted": f"{model.n_samples:,}",
        "features": f"{model.n_features:,}",
        "components": f"{model.n_components:,}",
        "of the variance": f"{model.captured_share:.1%}",
    }


def accuracy(model: Model) -> str:
    return accuracy_text(model.accuracy, model.variance_error.max())


def measurements(model: Model, run: Mapping[str, Any]) -> dict[str, str]:
    lines = {"Method": model.method, "Accuracy": accuracy(model)}
    lines["Total variance"] = f"{model.total_variance:.6g}"
    lines["Noise variance"] = f"{model.noise_variance:.6g}"
    if absent := int((~model.present).sum()):
        lines["Features missing in every row"] = f"{absent:,}"
    return lines | fact_lines(run)


def variance_rows(model: Model, most: int) -> list[list[str]]:
    """A header, then the leading components."""
    arrays = (model.explained_variance, model.explained_variance_ratio, model.variance_error)
    variances, ratios, errors = (array[:most].tolist() for array in arrays)
    columns = variance_columns(variances, ratios, None if model.accuracy == "rounding" else errors)
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def notebook_summary(model: Model, store_name: str | None) -> str:
    place = "" if store_name is None else f" in <code>{escape(store_name)}</code>"
    sizes = ", ".join(f"{value} {label}" for label, value in headline(model).items())
    header, *rows = variance_rows(model, _NOTEBOOK_COMPONENTS)
    lines = ["<tr><th>" + "</th><th>".join(header) + "</th></tr>"]
    lines += ["<tr><td>" + "</td><td>".join(row) + "</td></tr>" for row in rows]
    if more := model.n_components - len(rows):
        lines.append(f'<tr><td colspan="{len(header)}">and {more:,} more</td></tr>')
    return (
        f"<div><p><b>streampca model {model.id}</b>{place}<br>{sizes}<br>"
        f"{escape(model.method)}: {accuracy(model)}</p><table>{''.join(lines)}</table></div>"
    )
