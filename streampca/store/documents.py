"""The zarr.json documents of a store's arrays and groups.

Zarr's own create_array and consolidate_metadata take 2 ms an array, which for a store's two dozen
arrays is longer than a small fit. Tests have zarr read them and consolidate them again.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

NAME = "zarr.json"
Document = dict[str, Any]


def is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OTU"


def of_array(
    shape: Sequence[int],
    dtype: np.dtype[Any],
    chunks: Sequence[int],
    dims: Sequence[str],
    attrs: Mapping[str, Any],
    fill_value: Any = None,
) -> Document:
    if fill_value is None:
        fill_value = math.nan if dtype.kind == "f" else np.zeros((), dtype).item()
    if is_text(dtype):
        fill_value, codecs = "", [_named("vlen-utf8"), _named("zstd", level=1, checksum=False)]
    else:
        # Scores and components hardly compress.
        codecs = [_named("bytes", endian="little") if dtype.itemsize > 1 else {"name": "bytes"}]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(map(int, shape)),
        "data_type": "string" if is_text(dtype) else dtype.name,
        "chunk_grid": _named("regular", chunk_shape=list(map(int, chunks))),
        # With slashes, every chunk of a matrix would have a folder to itself.
        "chunk_key_encoding": _named("default", separator="."),
        "fill_value": "NaN" if dtype.kind == "f" and math.isnan(fill_value) else fill_value,
        "codecs": [*codecs, {"name": "crc32c"}],
        "dimension_names": list(dims),
        "attributes": dict(attrs),
    }


def of_group(attrs: Mapping[str, Any]) -> Document:
    return {"zarr_format": 3, "node_type": "group", "attributes": dict(attrs)}


def of_root(folder: Path, attrs: Mapping[str, Any]) -> Document:
    """With a copy of every document under the folder, so that one read opens the store."""
    members: dict[str, Document] = {}
    groups = [folder]
    for group in groups:
        for file in sorted(group.glob(f"*/{NAME}")):
            document = json.loads(file.read_bytes())
            if document["node_type"] == "group":
                groups.append(file.parent)
                document |= _consolidated({})
            members[file.parent.relative_to(folder).as_posix()] = document
    return of_group(attrs) | _consolidated(members)


def _consolidated(members: dict[str, Document]) -> Document:
    inline = {"kind": "inline", "must_understand": False, "metadata": members}
    return {"consolidated_metadata": inline}


def _named(name: str, **configuration: Any) -> Document:
    return {"name": name, "configuration": configuration}
