"""The facts of a result as text for people."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from streampca.facts import accuracy_text, fact_lines, variance_columns

_SHOWN = 10


def text(facts: dict[str, Any]) -> str:
    if facts.get("kind") == "input":
        return _aligned(list(_input_lines(facts)))
    lines = list(fact_lines(facts).items())
    if "principal_angles" in facts:
        lines.append(("Principal angles", _some([f"{a:.3g}°" for a in facts["principal_angles"]])))
    if "explained_variance" not in facts:
        return _aligned(lines)
    accuracy = accuracy_text(facts["accuracy"]["kind"], facts["accuracy"]["variance_error"])
    shape = "{n_components:,} components of {n_samples:,} rows × {n_features:,} features"
    head = [
        ("Model", f"{facts['model_id']}: {shape.format(**facts)}"),
        ("Method", f"{facts['method']}, {accuracy}"),
    ]
    return _variance_table(facts) + "\n\n" + _aligned(head + lines)


def _variance_table(facts: dict[str, Any]) -> str:
    ratios = facts["explained_variance_ratio"]
    errors = None if facts["accuracy"]["kind"] == "rounding" else facts["variance_error"]
    columns = variance_columns(facts["explained_variance"], ratios, errors)
    if "cosines" in facts:
        cosines = [f"{cosine:.4f}" for cosine in facts["cosines"]]
        columns["Cosine"] = cosines + [""] * (len(ratios) - len(cosines))
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    # A store's own summary lists every error estimate.
    if len(rows) > _SHOWN + 3 and not ("Error" in columns and facts.get("kind") == "store"):
        rows[_SHOWN + 1 : -1] = [("...",) + ("",) * (len(columns) - 1)]
    return "\n".join("".join(f"{cell:>13}" for cell in row)[4:].rstrip() for row in rows)


def _input_lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    more = f" and {facts['n_inputs'] - 1:,} more" * (facts["n_inputs"] > 1)
    yield "Input", facts["name"] + more
    for name, value in facts["layout"].items():
        if isinstance(value, dict):
            value = [f"{key}: {entry}" for key, entry in value.items()]
        if isinstance(value, list) and not all(isinstance(entry, int) for entry in value):
            value = _some([str(entry) for entry in value], 50, "\n")
        yield name.replace("_", " ").capitalize(), str(value)
    about = "about " * facts["n_samples_is_estimate"]
    shape = f"{about}{facts['n_samples']:,} rows × {facts['n_features']:,} features"
    yield "A fit takes", f"{shape} of {facts['dtype']}"
    if facts["feature_names"]:
        yield "Features", _some(facts["feature_names"])
    if facts["ids"]:
        yield "Row ids", facts["ids"]
    for note in facts["notes"]:
        yield "Note", note


def _some(items: list[str], most: int = _SHOWN, between: str = ", ") -> str:
    # Names come from files, and must not act on the terminal.
    shown = [item if item.isprintable() else repr(item) for item in items[:most]]
    return between.join(shown + [f"... ({len(items):,} in all)"] * (len(items) > most))


def _aligned(lines: list[tuple[str, str]]) -> str:
    width = 2 + max((len(label) for label, _ in lines), default=0)
    indent = "\n" + " " * width
    return "\n".join(label.ljust(width) + value.replace("\n", indent) for label, value in lines)
