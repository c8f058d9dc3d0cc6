"""Opens inputs, and matches their features with each other's or with a model's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from streampca.api import by_feature
from streampca.api.stack import Stack
from streampca.errors import DataError, UsageError
from streampca.features import Features
from streampca.model.finish import Recipe
from streampca.model.model import Model
from streampca.options import Options, in_groups
from streampca.sources.base import Request, Source
from streampca.sources.inputs import open_inputs
from streampca.sources.wrapped import Weighted
from streampca.summaries.base import Array
from streampca.tasks.shaping import Shaping

_MOST_NOTES = 5


def read_request(options: Options, scratch: Path | None = None) -> Request:
    reading = {name: getattr(options, name) for name in in_groups("read") if name != "missing"}
    named = options.weights if isinstance(options.weights, str) else None
    return Request(**reading, weights=named, scratch=scratch)


def open_stack(
    given: Any,
    options: Options,
    *,
    scratch: Path | None = None,
    model: Model | Recipe | None = None,
    frozen: bool = False,
) -> Stack:
    """With the model's features if there is one, and else with those of the first input."""
    if given is None:
        raise UsageError("No input was given. Name a file, a directory, a glob or a URL.")
    request = read_request(options, scratch)
    if model is not None:
        # Totals are taken over all of a row, so then no column may go unread.
        expected = model.features if model.selection is None else None
        request = replace(request, expected=expected, frozen=frozen and not options.normalize_total)
    sources = open_inputs(_with_paths_listed(given), request)
    for source in () if model is not None or options.id_column is None else sources:
        if not source.selects_columns and source.id_name != options.id_column:
            raise DataError(f"{source.name} has no column of ids. Leave out --id-column.")
    notes = list(dict.fromkeys(note for source in sources for note in source.notes))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"There are {len(notes) - _MOST_NOTES:,} more such notes."]
    if len({source.id_dtype is None for source in sources if source.n_rows != 0}) > 1:
        notes.append("Only some of the inputs have row ids, so the scores get none.")
    stack = _matched(sources, options, model, allow_extra=frozen)
    if options.weights is not None and not isinstance(options.weights, str):
        stack = replace(stack, sources=_weighted(sources, options.weights))
    return replace(stack, notes=notes)


def _with_paths_listed(given: Any) -> Any:
    """An iterator of paths, such as Path.glob gives, is a list of inputs and not of batches."""
    if not isinstance(given, Iterator):
        return given
    first = list(islice(given, 1))
    if first and isinstance(first[0], str | os.PathLike):
        return [*first, *given]
    return (batch for batch in chain(first, given))


def _matched(
    sources: list[Source], options: Options, model: Model | Recipe | None, *, allow_extra: bool
) -> Stack:
    first = next((source for source in sources if source.features.count), None)
    weights = None
    if model is not None:
        features, selection, owner = model.features, model.selection, "the model"
    elif first is None:
        raise DataError(f"{sources[0].name} holds no data. Give an input with rows and columns.")
    else:
        features, selection, weights = _first_features(first, options)
        owner = first.name

    shapings: list[Shaping] = []
    for index, source in enumerate(sources):
        before_it = sources[index - 1]
        alike = type(source) is type(before_it) and _same_features(
            source.features, before_it.features
        )
        if index and alike:
            shapings.append(shapings[-1])
            continue
        if source.n_rows == 0 and not source.features.count:
            shapings.append(Shaping())
            continue
        chosen = by_feature.chosen_columns(source, options, first=model is None and source is first)
        offered = source.features if chosen is None else source.features.select(chosen)
        by_name = features.names is not None and offered.names is not None
        if selection is not None and not by_name and offered.count == len(selection):
            after: Array | None = np.flatnonzero(selection)
        else:
            extra = allow_extra or selection is not None
            after = features.positions_in(offered, owner, source.name, allow_extra=extra)
        if (
            options.normalize_total
            and selection is not None
            and offered.count == selection.sum() < len(selection)
        ):
            raise DataError(
                f"{source.name} has only the {offered.count:,} masked features, and the model "
                f"takes each row's total over all {len(selection):,}. Give the unfiltered counts."
            )
        before = None if chosen is None else np.flatnonzero(chosen)
        shapings.append(Shaping(before, options.normalize_total, options.log1p, after))
    return Stack(sources, shapings, features, selection, weights)


def _same_features(ours: Features, theirs: Features) -> bool:
    """A quick test, for thousands of files that are alike."""
    plain = not any(f.dims or f.units or f.names is not None for f in (ours, theirs))
    return ours is theirs or (plain and ours.shape == theirs.shape)


def _first_features(first: Source, options: Options) -> tuple[Features, Array | None, Array | None]:
    chosen = by_feature.chosen_columns(first, options, first=True)
    keep = np.ones(first.features.count, bool) if chosen is None else chosen
    selection = weights = None
    if options.feature_mask is not None:
        mask = by_feature.feature_mask(first, options.feature_mask)
        selection, keep = mask[keep], keep & mask
    if not keep.any():
        raise DataError(f"No feature of {first.name} is left to fit. Check the columns and mask.")
    features = (
        first.features if chosen is None and selection is None else first.features.select(keep)
    )
    if options.feature_weights is not None:
        weights = by_feature.feature_weights(first, options.feature_weights)[keep]
        by_feature.check_feature_weights(weights, features)
    return features, selection, weights


def _weighted(sources: list[Source], given: Any) -> list[Source]:
    counts = [source.n_rows for source in sources if source.n_rows is not None]
    if len(counts) < len(sources):
        raise DataError(
            "An array of weights needs inputs whose row counts are known. Name a column instead."
        )
    weights = np.asarray(given)
    if weights.shape != (sum(counts),) or weights.dtype.kind not in "biuf":
        raise DataError(
            f"The weights are {weights.dtype} of shape {weights.shape}, and there are "
            f"{sum(counts):,} rows. Give one number for each row."
        )
    shares = np.split(weights.astype(np.float64), np.cumsum(counts)[:-1])
    return [Weighted(source, share) for source, share in zip(sources, shares, strict=True)]
