"""Finds rows that would be counted twice."""

from __future__ import annotations

import numpy as np

from streampca.api.stack import Stack
from streampca.errors import DataError
from streampca.sources.base import Source
from streampca.store.ledger import DIGEST, FIRST_DIGEST, FIRST_ROWS, Ledger
from streampca.summaries.base import Array
from streampca.tasks.fingerprint import Fingerprint, hashed
from streampca.tasks.shaping import Shaping

_BLOCK_BYTES = 2**22


def repeated_inputs(stack: Stack, counted: Ledger) -> Array:
    """Which inputs of a stack that has been read are counted already, or come twice in it."""
    ledger = stack.ledger()
    repeated = ledger.repeats(counted)
    fresh = np.flatnonzero(~repeated)
    for earlier in (counted, ledger[fresh]):
        for index, alike in ledger[fresh].alike_openings(earlier):
            at = fresh[index]
            source, rows = stack.sources[at], ledger.rows[at]
            for entry in alike:
                fingerprint = earlier.fingerprints[entry]
                first_rows = int(fingerprint[FIRST_ROWS])
                if np.array_equal(fingerprint[DIGEST], ledger.fingerprints[at, DIGEST]):
                    continue
                # An input shorter than the counted one's first part cannot be told from its start.
                if first_rows > rows or _digest_of_first(
                    source, stack.shapings[at], first_rows
                ) == tuple(fingerprint[FIRST_DIGEST].tolist()):
                    raise DataError(
                        f"{source.name} has {rows:,} rows, and begins as {earlier.names[entry]} "
                        f"did when it was counted with {earlier.rows[entry]:,}. If it has grown, "
                        "or was cut short or edited, rows would count twice. "
                        "Give the new rows in a file of their own."
                    )
    return repeated


def check_disjoint(counted: Ledger, further: Ledger, name: str) -> None:
    """Without the rows at hand, inputs that cannot be told apart are taken to overlap."""
    for index, alike in further.alike_openings(counted):
        ours, theirs = further.fingerprints[index], counted.fingerprints[alike]
        same_length = theirs[:, FIRST_ROWS] == ours[FIRST_ROWS]
        differ = same_length & (theirs[:, FIRST_DIGEST] != ours[FIRST_DIGEST]).any(axis=1)
        if not differ.all():
            raise DataError(
                f"{name} has counted {further.names[index]}, which begins with the same rows as "
                f"{counted.names[alike[differ.argmin()]]} in a model before it. Those rows would "
                "count twice. Merge models of different rows."
            )


def _digest_of_first(source: Source, shaping: Shaping, rows: int) -> tuple[int, int]:
    step = max(1, _BLOCK_BYTES // (source.features.count * source.dtype.itemsize))
    fingerprint = Fingerprint()
    for part in source.parts():
        for block in source.blocks(part, step):
            shaped = hashed(block, shaping, shaping.apply(block.values))
            fingerprint.update(shaped, most=rows - fingerprint.rows)
            if fingerprint.rows == rows:
                return fingerprint.digest()
    return fingerprint.digest()
