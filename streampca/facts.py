"""How the facts of a result are worded, on the command line and in reports alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

_ACCURACY = {
    "rounding": "exact",
    "estimate": "variances within an estimated {:.1e}",
    "bound": "one pass: variances within a bound of {:.2g}",
}
# Facts that are printed where a result has them.
_LINES = {
    "passes": ("Passes", "{}"),
    "predecessor": ("Updated from", "{}"),
    "n_added": ("Rows added", "{:,}"),
    "n_repeated_inputs": ("Inputs seen before", "{:,}"),
    "n_scored": ("Rows scored", "{:,}"),
    "n_rebuilt": ("Rows rebuilt", "{:,}"),
    "n_exported": ("Rows exported", "{:,}"),
    "n_dropped": ("Rows dropped", "{:,}"),
    "scores_dtype": ("Scores", "{}"),
    "captured_share": ("Captured share", "{:.2%}"),
    "predecessor_share": ("Old model's share", "{:.2%} of the new rows"),
    "fitted_share": ("Share when fitted", "{:.2%}"),
    "moving_loss": ("Lost in the move", "{:.2%} of the old scores' variance"),
    "moving_rmse": ("RMSE of the move", "{:.4g}, against the old scores' rows"),
    "mean_shift": ("Shift of the mean", "{:.4g}"),
    "relative_mean_shift": ("Relative shift", "{:.3g} of the old data's spread"),
    "largest_angle": ("Largest angle", "{:.3g}°"),
    "reconstruction_rmse": ("Reconstruction RMSE", "{:.4g}"),
    "compression_ratio": ("Compression", "{:,.1f}×"),
    "store": ("Store", "{}"),
    "output": ("Output", "{}"),
}


def accuracy_text(kind: str, error: float) -> str:
    return _ACCURACY[kind].format(error)


def fact_lines(facts: Mapping[str, Any]) -> dict[str, str]:
    return {
        label: form.format(facts[name])
        for name, (label, form) in _LINES.items()
        if facts.get(name) is not None and (facts[name] or name not in ("n_dropped", "passes"))
    }


def variance_columns(
    variances: Sequence[float], ratios: Sequence[float], errors: Sequence[float] | None
) -> dict[str, list[str]]:
    columns = {
        "Component": [f"PC{number + 1}" for number in range(len(ratios))],
        "Variance": [f"{value:.6g}" for value in variances],
        "Share": [f"{ratio:.2%}" for ratio in ratios],
        "Cumulative": [f"{total:.2%}" for total in accumulate(ratios)],
    }
    return columns if errors is None else columns | {"Error": [f"{e:.1e}" for e in errors]}
