"""The benchmark's command line."""

from __future__ import annotations

import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bench import machine, sweep
from bench.cache import Cache
from bench.case import Case
from bench.contenders import CONTENDERS
from bench.measure import Line, measure
from bench.suites import HUGE, SUITES
from bench.tables import case_table, sweep_table

_POSITIVE = click.FloatRange(0, min_open=True)


def _contenders(context: click.Context, parameter: click.Parameter, text: str | None) -> set[str]:
    names = set(text.split(",")) if text else set()
    if unknown := {name.partition("+")[0] for name in names} - CONTENDERS.keys():
        raise click.BadParameter(f"there is no contender {min(unknown)}. See --list.")
    return names


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, metavar="[CASE or SUITE]...")
@click.option(
    "--scale", type=_POSITIVE, default=1.0, help="Multiply the rows, and the sweep's sizes."
)
@click.option("--repeats", type=click.IntRange(1), default=3, help="Slow peers run once.")
@click.option("--only", callback=_contenders, metavar="A,B", help="Run these contenders alone.")
@click.option("--skip", callback=_contenders, metavar="A,B", help="Leave these contenders out.")
@click.option("--timeout", type=_POSITIVE, default=900, help="Seconds allowed for each trial.")
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), help="Keep data here.")
@click.option("--json", "record", type=click.Path(path_type=Path), help="Save every figure here.")
@click.option("--seed", default=0, help="Of the sweep's draw.")
@click.option("--count", type=click.IntRange(1), default=40, help="Workloads in the sweep.")
@click.option(
    "--min-mb", type=click.FloatRange(0, 2000), default=0, help="Smallest data set in the sweep."
)
@click.option("--max-mb", type=_POSITIVE, default=500, help="Largest data set in the sweep.")
@click.option("--list", "listing", is_flag=True, help="Show the suites, cases and contenders.")
def main(names: tuple[str, ...], scale: float, **given: Any) -> None:
    """Time streampca beside its peers and the machine's limit, on Linux.

    Runs the suite `main` unless told otherwise; `all` is everything but `huge` and `sweep`. Times
    are medians, from after imports, with reading included. A ratio is a time over the first line's.
    """
    suites = {name: [case.scaled(scale) for case in cases] for name, cases in SUITES.items()}
    everything = [case for cases in suites.values() for case in cases]
    sizes = (given["min_mb"] * 1e6 * scale, given["max_mb"] * 1e6 * scale)
    drawn = sweep.draw(given["seed"], given["count"], sizes)
    suites |= {"huge": [HUGE.scaled(scale)], "sweep": drawn}
    known = {case.name: [case] for case in everything + drawn} | suites | {"all": everything}
    if unknown := set(names) - known.keys():
        raise click.UsageError(f"There is no case or suite {min(unknown)}. See --list.")
    if given["listing"]:
        for name in names or suites:
            click.echo(name)
            for case in known[name]:
                click.echo(f"  {case.name}: {case}\n    {' '.join(case.contenders)}")
        return
    cases = {case.name: case for name in names or ["main"] for case in known[name]}
    with tempfile.TemporaryDirectory(prefix="streampca-benchmark-") as temporary:
        root = (given["data"] or Path(temporary)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        results = _run(list(cases.values()), Cache(root), given)
    if swept := [(case, lines) for case, lines in results if case in drawn]:
        click.echo(sweep_table(swept))


def _chosen(name: str, only: set[str], skip: set[str]) -> bool:
    spellings = {name, name.partition("+")[0]}
    return not spellings & skip and (not only or bool(spellings & only))


def _run(cases: list[Case], cache: Cache, given: dict[str, Any]) -> list[tuple[Case, list[Line]]]:
    facts = machine.describe()
    click.echo("".join(f"- {name}: {text}\n" for name, text in facts.items()))
    results = []
    for done, case in enumerate(cases, 1):
        names = [name for name in case.contenders if _chosen(name, given["only"], given["skip"])]
        if names:
            results.append((case, measure(case, names, cache, given["repeats"], given["timeout"])))
            click.echo(case_table(*results[-1]))
        if given["record"]:
            saved = [{**asdict(c), "lines": list(map(asdict, lines))} for c, lines in results]
            given["record"].write_text(json.dumps({"machine": facts, "cases": saved}, indent=1))
        if not given["data"]:
            later = {data for rest in cases[done:] for data in (rest.data, rest.history)}
            for data in {case.data, case.history or case.data} - later:
                cache.remove(data)
    return results
