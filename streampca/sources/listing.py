"""The files and zarr stores that a path, a glob or a directory names, in natural order."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.formats import ZARR_MARKERS

_WHOLE_FILE_BYTES = 2**22
_MAGIC = re.compile(r"[*?[]")
_DIGITS = re.compile(r"(\d+)")
# What Spark, Hadoop, editors, desktops and authors leave beside data.
_CLUTTER = re.compile(
    r"\.|_(?!.*=)|.*(\.crc|~|_\$folder\$)$|(Thumbs\.db|desktop\.ini)$"
    r"|[^=]*\.md$|((?i:readme)|LICEN[CS]E)(\.txt|\.rst)?$"
)
_BOOKKEEPING = re.compile(r"\.|_(SUCCESS|(common_)?metadata|temporary|started|committed)|.*\.crc$")


def expand(location: Location) -> list[Location]:
    try:
        found = _expand_remote(location) if location.is_remote else _expand_local(location)
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or location.name}: {location.explain(error)}."
        ) from None
    for item in found:
        # Cell Ranger's lists of barcodes and genes would otherwise be refused first, as tables.
        if item.name.endswith((".mtx", ".mtx.gz")):
            raise matrix_market(item.name)
    return sorted(found, key=lambda item: (_natural(item.name), item.name))


def matrix_market(name: str) -> DataError:
    return DataError(
        f"{name} is a Matrix Market file, which streampca does not read. Give the .h5 file that "
        "Cell Ranger writes beside its folder, or save the matrix with scipy.sparse.save_npz."
    )


def is_stream(location: Location) -> bool:
    """Whether this is a pipe or a terminal, which can be read only once."""
    path = location.path
    return path is not None and (path.is_fifo() or path.is_char_device() or path.is_socket())


def _natural(name: str) -> list[Any]:
    """Orders part-2 before part-10, and a directory's files together."""
    pieces: list[Any] = _DIGITS.split(name.replace("/", "\0"))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces


def _expand_local(location: Location) -> list[Location]:
    if os.path.lexists(location.address) or not _MAGIC.search(location.name):
        if not location.exists():
            raise _absent(location)
        return list(_walk(location)) or _refuse_empty(location)
    here = Path.cwd()
    matches = glob.glob(str(Path(location.name).expanduser()), recursive=True)  # noqa: PTH207
    # A recursive pattern also matches what lies inside the directories that it matches.
    directories: set[str] = set()
    found: list[Location] = []
    for match in sorted(match.rstrip("/") for match in matches):
        parent, _, base = match.rpartition("/")
        if parent in directories or _BOOKKEEPING.match(base):
            directories.add(match)
            continue
        item = Location(os.path.join(here, match), match)  # noqa: PTH118 (pathlib is slow)
        inside = list(_walk(item))
        if not inside or inside[0].size is None or inside[0] != item:
            directories.add(match)
        found += inside
    return list(dict.fromkeys(found)) or _refuse_unmatched(location)


def _walk(location: Location, above: tuple[tuple[int, int], ...] = ()) -> Iterator[Location]:
    status = os.stat(location.address)  # noqa: PTH116
    if stat.S_ISREG(status.st_mode):
        yield Location(location.address, location.name, status.st_size)
    elif not stat.S_ISDIR(status.st_mode):
        if not above:
            yield location
    elif (identity := (status.st_dev, status.st_ino)) not in above:
        names = os.listdir(location.address)  # noqa: PTH208
        if location.address.endswith(".zarr") or any(name in ZARR_MARKERS for name in names):
            yield location
            return
        for name in names:
            if not _CLUTTER.match(name):
                yield from _walk(location / name, (*above, identity))


def _expand_remote(location: Location) -> list[Location]:
    filesystem, inner = location.filesystem()
    filesystem.invalidate_cache()
    # A web server cannot tell a directory from a page, so only the name shows a zarr store.
    if location.is_web and inner.rstrip("/").endswith(".zarr"):
        return [location]
    details = location.ask(_details)
    # In a web address, a question mark begins the query.
    if details is None and _MAGIC.search(inner) and not location.is_web:
        return _glob_remote(location, inner)
    if details is None:
        raise _absent(location)
    if details["type"] == "directory":
        return _walk_remote(location, inner) or _refuse_empty(location)
    file = location.listed(details)
    if file.is_web and file.byte_count() > _WHOLE_FILE_BYTES and not file.ask(_sends_ranges):
        raise DataError(
            f"The server of {file.name} does not send parts of files. Download it first."
        )
    return [file]


def _details(filesystem: Any, inner: str) -> dict[str, Any] | None:
    try:
        return filesystem.info(inner)
    except FileNotFoundError:
        return None


def _sends_ranges(filesystem: Any, url: str) -> bool:
    """Asked as a stream, since a server that ignores the range answers with the whole file."""
    with filesystem.open(url, block_size=0, headers={"Range": "bytes=0-0"}) as response:
        return len(response.read(2)) == 1


def _glob_remote(pattern: Location, inner: str) -> list[Location]:
    matches = pattern.ask(lambda filesystem, inner: filesystem.glob(inner, detail=True))
    directories: set[str] = set()
    found: list[Location] = []
    for match in sorted(matches):
        parent, _, base = match.rpartition("/")
        if parent in directories or _BOOKKEEPING.match(base):
            directories.add(match)
        elif matches[match]["type"] == "directory":
            directories.add(match)
            found += _walk_remote(_beside(pattern, inner, match), match)
        else:
            found.append(_beside(pattern, inner, match).listed(matches[match]))
    return list(dict.fromkeys(found)) or _refuse_unmatched(pattern)


def _walk_remote(directory: Location, inner: str) -> list[Location]:
    if inner.rstrip("/").endswith(".zarr"):
        return [directory]
    entries = directory.ask(lambda filesystem, inner: filesystem.ls(inner, detail=True))
    named = {entry["name"].rstrip("/"): entry for entry in entries}
    named.pop(inner.rstrip("/"), None)
    if any(path.rpartition("/")[2] in ZARR_MARKERS for path in named):
        return [directory]
    found: list[Location] = []
    for path, entry in named.items():
        if not _CLUTTER.match(path.rpartition("/")[2]):
            item = _beside(directory, inner, path)
            is_directory = entry["type"] == "directory"
            found += _walk_remote(item, path) if is_directory else [item.listed(entry)]
    return found


def _beside(location: Location, inner: str, other: str) -> Location:
    """Another path of the same file system, reached with the same scheme and credentials."""
    link, chain, rest = location.address.partition("::")
    scheme, _, path = link.partition("://")
    host = path.rstrip("/").removesuffix(inner.strip("/"))
    host += "/" if host and not host.endswith("/") else ""
    return Location.of(f"{scheme}://{host}{other.lstrip('/')}{chain}{rest}")


def _absent(location: Location) -> DataError:
    return DataError(f"{location.name} does not exist. Check the name.")


def _refuse_empty(location: Location) -> list[Location]:
    raise DataError(f"The directory {location.name} holds no data files. Check the name.")


def _refuse_unmatched(location: Location) -> list[Location]:
    raise DataError(f"No file matches {location.name}. Check the pattern.")
