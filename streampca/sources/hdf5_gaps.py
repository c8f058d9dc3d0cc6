"""Refusing datasets with missing values, for which HDF5 would silently return its fill value."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import h5py
from h5py import h5d, h5f, h5s

from streampca.errors import DataError
from streampca.sources.boxes import chunk_grid

_DEEPEST_NESTING = 8


def check_complete(dataset: h5py.Dataset, name: str, depth: int = 0) -> int:
    """Raise unless every value is stored somewhere. Returns the largest chunk's bytes."""
    creation = dataset.id.get_create_plist()
    if creation.get_layout() == h5d.VIRTUAL:
        return _check_virtual(dataset, creation, name, depth)
    if creation.get_external_count():
        raise DataError(
            f"{name} keeps its values in external raw files, in a way that is not supported. "
            "Copy them into the file with h5repack."
        )
    chunks = dataset.chunks
    if chunks is None:
        if not dataset.id.get_storage_size():
            raise DataError(f"{name} was created but never written. Write its data first.")
        return 0
    wanted = math.prod(chunk_grid(dataset.shape, chunks))
    if (written := dataset.id.get_num_chunks()) < wanted:
        raise DataError(
            f"{name} is not completely written: it has {written:,} of its {wanted:,} chunks. "
            "Write the rest, or resize it to the rows that it holds."
        )
    return math.prod(chunks) * dataset.dtype.itemsize


def file_of(dataset: h5py.Dataset) -> Path:
    """The file that holds a dataset, which a link may make another than the one opened."""
    return Path(os.fsdecode(h5f.get_name(dataset.id)))


def find_file(dataset: h5py.Dataset, reference: str, name: str, *, relocates: bool) -> Path:
    """A file that a dataset refers to: beside its own, or else from the working directory."""
    given = Path(reference)
    relative = Path(given.name) if given.is_absolute() and relocates else given
    candidates = [file_of(dataset).parent / relative, relative]
    for candidate in [given, *candidates] if given.is_absolute() else candidates:
        if candidate.is_file():
            return candidate.absolute()
    raise DataError(
        f"{name} keeps values in the file {reference}, which is missing. Put it beside this one."
    )


def _check_virtual(dataset: h5py.Dataset, creation: Any, name: str, depth: int) -> int:
    covered = largest = 0
    for mapping in range(creation.get_virtual_count()):
        reference = creation.get_virtual_filename(mapping)
        path = creation.get_virtual_dsetname(mapping)
        target = creation.get_virtual_vspace(mapping)
        if depth > _DEEPEST_NESTING or "%b" in reference + path or _is_unlimited(target):
            raise DataError(
                f"{name} is a virtual dataset with an unlimited or circular mapping, which is "
                "not supported. Give its source files as the inputs."
            )
        count = target.get_select_npoints()
        file = file_of(dataset)
        if reference != ".":
            file = find_file(dataset, reference, name, relocates=True)
        with h5py.File(file, "r") as root:
            source, shown = root.get(path), f"{reference}:{path}"
            selection = creation.get_virtual_srcspace(mapping)
            if not isinstance(source, h5py.Dataset) or not _holds(source, selection, count):
                raise DataError(
                    f"{name} is a virtual dataset, and its source {shown} is missing or "
                    "smaller than mapped. Restore the source, or build the mapping again."
                )
            if count:
                size = check_complete(source, f"{shown}, a source of {name},", depth + 1)
                largest = max(largest, size)
        covered += count
    if covered != dataset.size:
        raise DataError(
            f"{name} is a virtual dataset whose sources give {covered:,} values for its "
            f"{dataset.size:,} cells. Map every cell once, or give the sources as the inputs."
        )
    return largest


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    return any(h5s.UNLIMITED in numbers for numbers in space.get_regular_hyperslab())


def _holds(source: h5py.Dataset, selection: Any, count: int) -> bool:
    if selection.get_select_type() == h5s.SEL_ALL or not count:
        return source.size == count or not count
    last = selection.get_select_bounds()[1]
    return len(last) == source.ndim and all(i < n for i, n in zip(last, source.shape, strict=True))
