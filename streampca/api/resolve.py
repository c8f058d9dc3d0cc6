"""Whether a summary supports the model that is asked of it."""

from __future__ import annotations

from streampca.errors import DataError
from streampca.model.finish import Finisher
from streampca.model.model import Model
from streampca.summaries.spectrum import Spectrum


def model_without_rows(
    finisher: Finisher, predecessor: Model | None = None, spectrum: Spectrum | None = None
) -> Model:
    """The model of a summary whose rows cannot be read again, or a refusal."""
    options = finisher.recipe.options
    spectrum = spectrum or finisher.spectrum()
    count = finisher.count(spectrum)
    if count is None:
        reached = finisher.draft(spectrum)
        raise DataError(
            f"The summary is truncated to {reached.n_components} components, which hold "
            f"{reached.captured_share:.1%} of the variance, and that is too few for this. "
            f"Give -k {max(1, reached.n_components // 2)} or less, or fit the rows again."
        )
    head = spectrum.head(count)
    if head.resolved < len(head.values):
        fewer = f"Give -k {head.resolved} or less, or fit" if head.resolved else "Fit"
        raise DataError(
            f"The summary's rounding hides the variance of component {head.resolved + 1}. "
            f"{fewer} the rows again with the count that you need."
        )
    worst = float(head.relative_error.max(initial=0))
    if worst > options.tolerance and head.truncation.any() and not options.one_pass:
        raise DataError(
            f"The summary is truncated, and without its rows the variances are assured only to "
            f"within {worst:.2g}, not the tolerance of {options.tolerance:g}. Fit all the rows "
            "together, or pass --one-pass to accept that bound."
        )
    return finisher.model(spectrum, count, predecessor)
