"""Results as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from bench.case import Case
from bench.contenders import PEERS, contender
from bench.measure import Line


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def text(cells: Sequence[str]) -> str:
        padded = [*cells, *[""] * (len(header) - len(cells))]
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in padded) + " |"

    return "\n".join([text(header), "|---" * len(header) + "|", *map(text, rows)]) + "\n"


def _time(line: Line) -> str:
    return f"{line.seconds:.3g} s"


def _error(line: Line) -> str:
    return "" if line.error is None else f"{line.error:.1e}"


def case_table(case: Case, lines: list[Line]) -> str:
    first = next((x for x in lines if x.contender == case.contenders[0] and x.times), None)

    def cells(line: Line) -> list[str]:
        label = contender(line.contender).label
        if line.failure:
            return [label, *[""] * 5, line.failure[:300]]
        spread = f"{min(line.times):.3g}–{max(line.times):.3g}" if line.times[1:] else "one run"
        ratio = f"{line.seconds / first.seconds:.2f}" if first else ""
        peak = f"{line.peak_bytes / 1e6:,.0f} MB" if line.peak_bytes else ""
        return [label, _time(line), spread, ratio, peak, _error(line), line.note]

    header = ("Contender", "Time", "Range", "Ratio", "Peak memory", "Variance error", "Notes")
    return f"### {case.name}: {case}\n\n{_table(header, map(cells, lines))}"


def sweep_table(results: list[tuple[Case, list[Line]]]) -> str:
    """Worst first: the workloads with no ratio, then by the fastest peer's time over ours."""
    ranked = []
    for case, lines in results:
        ran = {line.contender: line for line in lines if line.times}
        peers = [line for name, line in ran.items() if name.partition("+")[0] in PEERS]
        ours, limit = ran.get(case.contenders[0]), ran.get("limit")
        if ours is None or not peers:
            why = lines[0].failure[:300] or "no peer ran"
            ranked.append((0.0, [case.name, str(case), "", why]))
            continue
        peer = min(peers, key=lambda line: line.seconds)
        ratio = peer.seconds / ours.seconds
        share = f"{limit.seconds / ours.seconds:.0%}" if limit else ""
        figures = [_time(ours), _error(ours), peer.contender, _time(peer), _error(peer), share]
        ranked.append((ratio, [case.name, str(case), f"{ratio:.2f}", *figures]))
    header = ("Workload", "Job", "Ratio", "streampca", "Error", "Fastest peer", "Time", "Error")
    table = _table((*header, "Of the limit"), (cells for _, cells in sorted(ranked)))
    ratios = [ratio for ratio, _ in ranked if ratio]
    mean = f"{geometric_mean(ratios):.2f}" if ratios else "none"
    return (
        f"### Sweep\n\n{table}\nGeometric mean of {len(ratios)} ratios: {mean}. "
        f"Slower than a peer: {sum(ratio < 1 for ratio in ratios)}. "
        f"Without a ratio: {len(ranked) - len(ratios)}.\n"
    )
