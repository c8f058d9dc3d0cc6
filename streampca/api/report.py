"""report: a model's plots and provenance as one HTML file."""

from __future__ import annotations

import os
from typing import Any

from streampca.api.call import Call, Output
from streampca.api.fitted import FittedModel, load
from streampca.errors import UsageError, require
from streampca.store.ledger import Ledger
from streampca.store.single_file import check_file_output, write_file


def report(
    store: str | os.PathLike[str] | FittedModel, output: Output = None, **options: Any
) -> dict[str, Any]:
    """Write one self-contained HTML file, which works offline. `model.plot` has its figures."""
    call = Call.of("report", None, output, options)
    call.require_output()
    assert call.output is not None
    if not call.output.name.lower().endswith((".html", ".htm")):
        raise UsageError(f"The report {call.output.name} is a web page. End its name in .html.")
    fitted = load(store)
    check_file_output(call.output, fitted.store.location if fitted.store else None)
    plots = fitted.plot
    require("jinja2", "report", "report")
    from streampca.reporting.page import page

    text = page(plots, fitted.name, fitted.run, _ledgers(fitted)).encode(errors="replace")
    if not write_file(call.output, lambda f: f.write(text), overwrite=call.options().overwrite):
        call.monitor.note(f"{call.output.name} already holds this job's result.")
    return {"output": call.output.name, "model_id": fitted.id}


def _ledgers(fitted: FittedModel) -> dict[str, Ledger]:
    """After update, merge or transform, the fitted inputs are not the scored ones."""
    store, ledgers = fitted.store, {}
    if store is None or "summary" in store:
        ledgers["Fitted inputs"] = fitted.counted_inputs()
    if store is not None and "scores" in store and store.root["job"]["command"] != "fit":
        ledgers["Scored inputs"] = store.inputs()
    return ledgers
