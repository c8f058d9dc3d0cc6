"""Several inputs as one sequence of rows with one set of features."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from streampca.api import by_feature
from streampca.errors import DataError, UsageError
from streampca.features import Features
from streampca.location import Location
from streampca.model.finish import Recipe
from streampca.model.model import Model
from streampca.options import Options, in_groups
from streampca.plan.layout import Extent, Layout
from streampca.sources.base import Request, Source
from streampca.sources.inputs import open_inputs
from streampca.sources.wrapped import Weighted
from streampca.store.ledger import Ledger
from streampca.summaries.base import Array
from streampca.tasks.pieces import Piece
from streampca.tasks.reading import SPARSE_BLOCK_ROWS, Reading
from streampca.tasks.shaping import Shaping

# Ids are packed, joined, hashed and kept with their scores.
_ID_COPIES = 4
_MOST_NOTES = 5


@dataclass(frozen=True, eq=False)
class Stack:
    """`receipts` are those of the first read, against which later reads are checked."""

    sources: Sequence[Source]
    shapings: Sequence[Shaping]
    features: Features
    selection: Array | None = None
    feature_weights: Array | None = None
    notes: Sequence[str] = ()
    receipts: Array | None = None

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = [
            Piece(index, number, source, shaping, part, part.rows)
            for index, (source, shaping) in enumerate(zip(self.sources, self.shapings, strict=True))
            for number, part in enumerate(source.parts())
        ]
        if self.receipts is None:
            return pieces
        read = zip(self.receipts["rows"].tolist(), self.receipts["digest"].tolist(), strict=True)
        return [
            Piece(p.input, p.number, p.source, p.shaping, p.part, rows, tuple(digest))
            for p, (rows, digest) in zip(pieces, read, strict=True)
        ]

    @property
    def locations(self) -> list[Location]:
        return [source.location for source in self.sources if source.location is not None]

    @property
    def rereadable(self) -> bool:
        return all(source.rereadable for source in self.sources)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        pairs = zip(self.sources, self.shapings, strict=True)
        shaped = {shaping.dtype(source.dtype) for source, shaping in pairs if source.n_rows != 0}
        return np.result_type(*shaped or [np.float32])

    @cached_property
    def id_dtype(self) -> np.dtype[Any] | None:
        found = {source.id_dtype for source in self.sources if source.n_rows != 0}
        dtypes = [dtype for dtype in found if dtype is not None]
        if not dtypes or len(dtypes) < len(found):
            return None
        alike = len({dtype.kind for dtype in dtypes}) == 1
        return np.result_type(*dtypes) if alike else np.dtypes.StringDType()

    @cached_property
    def id_bytes(self) -> int:
        return max((source.id_bytes for source in self.sources), default=0)

    @cached_property
    def extent(self) -> Extent:
        d, size = self.features.count, self.dtype.itemsize
        longest: dict[int, int] = {}
        for piece in self.pieces:
            longest[piece.input] = max(piece.rows, longest.get(piece.input, 0))

        def reader_bytes(index: int, rows: int) -> int:
            source, shaping = self.sources[index], self.shapings[index]
            rows = rows if source.n_rows is None else min(rows, longest[index])
            held = source.reader_bytes(rows)
            # A sparse block is smaller than it would be dense, and no larger than its reader.
            block = min(held, rows * source.features.count * source.dtype.itemsize)
            return held + 2 * shaping.changes_rows * block * max(1, size // source.dtype.itemsize)

        # Among thousands of inputs, only the hungriest need be asked about each block size.
        hungriest = {max(longest, key=lambda i: reader_bytes(i, n)) for n in (1, 4096) if longest}
        # A packed block; a copy without absent features or dropped rows, and its mask; the ids.
        per_row = d * size + d * (size + 2) * (self.dtype.kind == "f")
        per_row += _ID_COPIES * self.id_bytes * (self.id_dtype is not None)
        densities = [source.density for source in self.sources]
        return Extent(
            density=1.0 if None in densities else max(filter(None, densities), default=0.0),
            sparse_bytes=2
            * max((reader_bytes(i, SPARSE_BLOCK_ROWS) for i in hungriest), default=0),
            n_rows=sum(piece.rows for piece in self.pieces),
            counted=self.receipts is not None or all(s.n_rows is not None for s in self.sources),
            n_features=d,
            n_inputs=len(self.sources),
            n_parts=len(self.pieces),
            dtype=self.dtype.name,
            fits_float32=bool(np.can_cast(self.dtype, np.float32)),
            reading_bytes=lambda n: (
                n * per_row + max((reader_bytes(i, n) for i in hungriest), default=0)
            ),
        )

    def reading(self, layout: Layout, *, ids: bool = False, sparse: bool = True) -> Reading:
        id_dtype = self.id_dtype if ids else None
        sparse = sparse and layout.sparse
        return Reading(layout.block_rows, self.dtype, id_dtype, sparse=sparse, device=layout.device)

    def after(self, receipts: Array) -> Stack:
        return replace(self, receipts=receipts)

    def only(self, keep: Array) -> Stack:
        """Without the other inputs, and not yet read."""
        sources, shapings = list(compress(self.sources, keep)), list(compress(self.shapings, keep))
        return replace(self, sources=sources, shapings=shapings, receipts=None)

    def ledger(self) -> Ledger:
        assert self.receipts is not None
        inputs = np.array([piece.input for piece in self.pieces], np.intp)
        return Ledger.of([source.name for source in self.sources], inputs, self.receipts)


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
    for source in () if frozen or options.id_column is None else sources:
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
        if index and source.features is sources[index - 1].features:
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
