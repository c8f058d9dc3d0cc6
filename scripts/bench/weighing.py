"""The arrays behind the options that weigh rows or features. A case only names them."""

from __future__ import annotations

from typing import Any

import numpy as np

DRAWN = "drawn"


def arrays(options: dict[str, Any], n: int, d: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    makers = {
        "weights": lambda: rng.uniform(0.5, 2, n),
        "feature_weights": lambda: rng.uniform(0.5, 2, d),
        "feature_mask": lambda: np.arange(d) % 5 != 3,
    }
    return {name: make() for name, make in makers.items() if options.get(name) == DRAWN}


def row_weights(options: dict[str, Any], n: int) -> np.ndarray | None:
    if half_life := options.get("half_life"):
        return 0.5 ** (np.arange(n)[::-1] / half_life)
    return arrays(options, n, 0).get("weights")


def divisor(options: dict[str, Any], n: int) -> float:
    weights = row_weights(options, n)
    return (n if weights is None else weights.sum()) - 1


def weigh(rows: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    """In place where it can be. Weighted rows come back centred, and must stay as they are."""
    given = arrays(options, *rows.shape)
    if "feature_mask" in given:
        rows = rows.compress(given["feature_mask"], axis=1)
    if "feature_weights" in given:
        rows *= given["feature_weights"].astype(rows.dtype)
    if (weights := row_weights(options, len(rows))) is not None:
        rows -= (weights / weights.sum()).astype(rows.dtype) @ rows
        rows *= np.sqrt(weights).astype(rows.dtype)[:, None]
    return rows
