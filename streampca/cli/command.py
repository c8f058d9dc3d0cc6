"""What all commands share: their options, their errors and their exit status."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click
from click.core import ParameterSource

from streampca.cli import render
from streampca.errors import StreamPCAError, UsageError
from streampca.options import COMMAND_GROUPS, DEFINITIONS, flag_name, in_groups
from streampca.progress import Monitor
from streampca.stopping import stopping_on_signals

DRIFT_ALARM = 3


class Command(click.Command):
    """Its callback takes the arguments and the options given, and returns what to print."""

    def __init__(self, name: str, params: list[click.Parameter], **settings: Any) -> None:
        options = map(_option, in_groups(*COMMAND_GROUPS[name]))
        shared = [
            click.Option(["--config"], metavar="FILE.toml", help="Options from a file; flags win."),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
        ]
        super().__init__(name, params=[*params, *options, *shared], **settings)

    def invoke(self, ctx: click.Context) -> None:
        assert self.callback is not None
        given = {
            name: value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) is not ParameterSource.DEFAULT
        }
        as_json = given.pop("as_json", False)
        try:
            with stopping_on_signals():
                result = self.callback(progress=Monitor(progress=True, owns_process=True), **given)
        except StreamPCAError as error:
            _fail(f"Error: {error}", 2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt as stop:
            _fail("Stopped.", 128 + (stop.args[0] if stop.args else signal.SIGINT))
        facts = result if isinstance(result, dict) else result.facts()
        if as_json:
            click.echo(json.dumps(facts))
        else:
            click.echo(repr(result) if "memory_budget_bytes" in facts else render.text(facts))
        if facts.get("alarm"):
            _fail(f"Drift alarm: the captured share fell by {facts['drift']:.3g}.", DRIFT_ALARM)


def command(group: click.Group, *examples: str) -> Callable[[Callable[..., Any]], click.Command]:
    epilog = "\b\nExamples:\n" + "\n".join(f"  streampca {example}" for example in examples)
    return group.command(cls=Command, epilog=epilog)


def _option(name: str) -> click.Option:
    definition = DEFINITIONS[name]
    flag, facts = flag_name(name), definition.metadata
    if facts["metavar"]:
        names = ["-k", flag] if name == "n_components" else [flag]
        return click.Option(names, metavar=facts["metavar"], help=facts["help"])
    # Both forms, so that a flag can beat the config file or a model's own setting.
    return click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=facts["help"])


def _fail(message: str, status: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(status)
