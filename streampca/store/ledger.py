"""Which inputs a store's rows came from, and whether rows have been met before."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from streampca.store import arrays, documents
from streampca.summaries.base import Array

# The columns of `fingerprints`: the whole input's digest; its first part's length and digest;
# and digests of its first few rows, 0 where there are too few.
DIGEST, FIRST_ROWS, FIRST_DIGEST, LEADS = slice(0, 2), 2, slice(3, 5), slice(5, 8)


@dataclass(frozen=True, eq=False)
class Ledger:
    names: Array
    rows: Array
    fingerprints: Array

    @classmethod
    def of(cls, names: Sequence[str], inputs: Array, receipts: Array) -> Ledger:
        """`inputs` gives the input of each receipt, in rising order."""
        rows = np.zeros(len(names), np.int64)
        np.add.at(rows, inputs, receipts["rows"])
        fingerprints = np.zeros((len(names), 8), np.uint64)
        inputs, receipts = inputs[receipts["rows"] > 0], receipts[receipts["rows"] > 0]
        found, firsts = np.unique(inputs, return_index=True)
        digests = np.ascontiguousarray(receipts["digest"], "<u8")
        for index, own in zip(found, np.split(digests, firsts[1:]), strict=False):
            fingerprints[index, DIGEST] = divmod(xxhash.xxh3_128_intdigest(own.data), 2**64)
        fingerprints[found, FIRST_ROWS] = receipts["rows"][firsts]
        fingerprints[found, FIRST_DIGEST] = receipts["digest"][firsts]
        fingerprints[found, LEADS] = receipts["leads"][firsts]
        printable = [name.encode(errors="replace").decode() for name in names]
        return cls(np.array(printable, np.dtypes.StringDType()), rows, fingerprints)

    @classmethod
    def joined(cls, ledgers: Sequence[Ledger]) -> Ledger:
        columns = zip(*((one.names, one.rows, one.fingerprints) for one in ledgers), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    @classmethod
    def read(cls, group: Any) -> Ledger:
        names, rows, fingerprints = (arrays.read(group[n]) for n in ("name", "rows", "fingerprint"))
        return cls(names, rows[:, 1] - rows[:, 0], fingerprints)

    def write(self, store: Any, path: str) -> None:
        arrays.replace_node(store, path, documents.of_group({}))
        stops = np.cumsum(self.rows)
        arrays.write(store, f"{path}/name", self.names, ["input"])
        arrays.write(store, f"{path}/rows", np.c_[stops - self.rows, stops], ["input", "bound"])
        arrays.write(store, f"{path}/fingerprint", self.fingerprints, ["input", "word"])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Ledger:
        return Ledger(self.names[which], self.rows[which], self.fingerprints[which])

    def same_rows(self, other: Ledger) -> bool:
        return np.array_equal(self.fingerprints[:, DIGEST], other.fingerprints[:, DIGEST])

    def repeats(self, earlier: Ledger) -> Array:
        """Which of these inputs equal one of `earlier`, or one before them in this ledger."""
        alike = np.isin(earlier.fingerprints[:, 0], self.fingerprints[:, 0])
        seen = {digest.tobytes() for digest in earlier.fingerprints[alike, DIGEST]}
        repeated = np.zeros(len(self), bool)
        for index in np.flatnonzero(self.rows):
            digest = self.fingerprints[index, DIGEST].tobytes()
            repeated[index] = digest in seen
            seen.add(digest)
        return repeated

    def alike_openings(self, other: Ledger) -> Iterator[tuple[int, Array]]:
        """Each of these inputs, with those of `other` that begin with the same rows."""
        ours, theirs = self.fingerprints[:, LEADS], other.fingerprints[:, LEADS]
        candidates = np.flatnonzero(np.isin(theirs[:, 0], ours[:, 0]) & (other.rows > 0))
        for index in np.flatnonzero(np.isin(ours[:, 0], theirs[candidates, 0])):
            leads = theirs[candidates]
            agree = ((leads == ours[index]) | (leads == 0) | (ours[index] == 0)).all(axis=1)
            if agree.any():
                yield int(index), candidates[agree]
