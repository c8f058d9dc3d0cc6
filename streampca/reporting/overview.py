"""A model in a few lines, for the report and for notebooks. Needs no optional library."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from typing import Any

from streampca.model.model import Model

_NOTEBOOK_COMPONENTS = 5
_ACCURACY = {
    "rounding": "exact, up to rounding",
    "estimate": "variances within an estimated {:.1e}, relative",
    "bound": "one pass: variances within a bound of {:.2g}, relative",
}
_RUN = {
    "passes": ("Passes", "{}"),
    "predecessor": ("Updated from", "{}"),
    "n_added": ("Rows added", "{:,}"),
    "n_scored": ("Rows scored", "{:,}"),
    "n_dropped": ("Rows dropped", "{:,}"),
    "captured_share": ("Captured share of the scored rows", "{:.2%}"),
    "predecessor_share": ("Old model's share of the new rows", "{:.2%}"),
    "moving_loss": ("Lost in the move", "{:.2%}"),
    "reconstruction_rmse": ("Reconstruction RMSE", "{:.4g}"),
    "compression_ratio": ("Compression", "{:,.1f}×"),
}


def headline(model: Model) -> dict[str, str]:
    return {
        "rows fitted": f"{model.n_samples:,}",
        "features": f"{model.n_features:,}",
        "components": f"{model.n_components:,}",
        "of the variance": f"{model.captured_share:.1%}",
    }


def accuracy(model: Model) -> str:
    return _ACCURACY[model.accuracy].format(model.variance_error.max())


def measurements(model: Model, run: Mapping[str, Any]) -> dict[str, str]:
    lines = {"Method": model.method, "Accuracy": accuracy(model)}
    lines["Total variance"] = f"{model.total_variance:.6g}"
    lines["Noise variance"] = f"{model.noise_variance:.6g}"
    if absent := int((~model.present).sum()):
        lines["Features missing in every row"] = f"{absent:,}"
    return lines | {label: form.format(run[n]) for n, (label, form) in _RUN.items() if run.get(n)}


def variance_rows(model: Model, most: int) -> list[list[str]]:
    """A header, then the leading components."""
    columns = {
        "Component": [f"PC{i + 1}" for i in range(min(most, model.n_components))],
        "Variance": [f"{value:.6g}" for value in model.explained_variance[:most]],
        "Share": [f"{value:.2%}" for value in model.explained_variance_ratio[:most]],
        "Cumulative": [f"{value:.2%}" for value in model.cumulative_variance_ratio[:most]],
    }
    if model.accuracy != "rounding":
        columns["Error"] = [f"{value:.1e}" for value in model.variance_error[:most]]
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
