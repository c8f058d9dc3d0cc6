"""A stored model with another number of components."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from streampca.api.fitted import FittedModel
from streampca.api.resolve import model_without_rows
from streampca.errors import DataError
from streampca.model.choice import fewest_sufficient, fixed_count, needs_full_spectrum
from streampca.model.finish import Finisher, Recipe
from streampca.model.model import Model
from streampca.options import in_groups


def cut(fitted: FittedModel, given: dict[str, Any], *, may_grow: bool) -> Model:
    """As -k or --max-rmse ask. More components than it has come from its summary."""
    model = Model(**fitted.parts())
    asked = {name: given[name] for name in in_groups("cut") if name in given}
    if not asked:
        return model
    options = model.settings.updated(asked)
    count = fixed_count(options)
    if needs_full_spectrum(options):
        count = model.n_components if options.n_components == "all" else None
    elif count is None:
        count = fewest_sufficient(model, replace(options, scores_dtype=given.get("scores_dtype")))
    if count is not None and count <= model.n_components:
        return replace(model.head(count), settings=options)
    if not may_grow:
        raise DataError(
            f"{fitted.name} has scores on {model.n_components} components, which hold "
            f"{model.captured_share:.1%} of the variance. Give -k {model.n_components} or less."
        )
    return model_without_rows(Finisher(Recipe.of(model, options), *fitted.summary()), model)
