"""A text file's layout and columns, from no more of it than they need.

The first input is sniffed in full. Thousands more may follow, and most are like it.
"""

from __future__ import annotations

from contextlib import suppress

from streampca.errors import DataError
from streampca.sources.base import Request
from streampca.sources.columns import Choice, choose_columns
from streampca.sources.csv_kinds import Columns
from streampca.sources.csv_layout import Layout, Sample, sniff
from streampca.sources.spelling import Spelling

_GLANCE_LINES = 6
_NUMERIC_BYTES = b"0123456789.,+-eE\r\n"


def judge(head: bytes, name: str, request: Request, path: str) -> tuple[Sample, Choice]:
    def choose(sample: Sample) -> tuple[Sample, Choice]:
        names, kinds, cells, *_ = sample.columns
        return sample, choose_columns(name, names, kinds, request, lambda i: list(cells[i]), path)

    if request.expected is not None:
        if known := _headed_as_expected(head, request):
            return choose(known)
        with suppress(DataError):
            sample, choice = choose(sniff(head, name, request, _GLANCE_LINES))
            points = "." in "".join(sample.columns.cells[choice.positions[0]])
            plain = sample.layout.lines_above <= 1 and (sample.layout.delimiter == "," or points)
            if plain and choice.features.count == request.expected.count:
                return sample, choice
    return choose(sniff(head, name, request))


def _headed_as_expected(head: bytes, request: Request) -> Sample | None:
    """The layout of a file whose first line is the expected names, over plain numbers."""
    if request.expected is None or request.expected.names is None:
        return None
    if any((request.delimiter, request.decimal, request.skip_rows, request.header is False)):
        return None
    names = request.expected.names.tolist()
    header, _, body = head.partition(b"\n")
    found = header.removesuffix(b"\r").split(b",")
    if len(names) < 2 or found != [name.encode() for name in names]:
        return None
    if body.translate(None, _NUMERIC_BYTES):
        return None
    line = max(len(header), body.find(b"\n"), 1)
    layout = Layout(
        delimiter=",",
        spelling=Spelling(na_values=request.na_values),
        offset=len(header) + 1,
        lines_above=1,
        width=len(names),
        longest_line=max(line, 32 * len(names)),
        mean_line=line,
        has_header=True,
    )
    return Sample(layout, Columns(names, ["number"] * len(names), [()] * len(names)), ())
