"""PCA for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streampca.api.compare import compare as compare
    from streampca.api.demo import demo as demo
    from streampca.api.export import export as export
    from streampca.api.fit import fit as fit
    from streampca.api.fitted import FittedModel as FittedModel
    from streampca.api.fitted import load as load
    from streampca.api.info import info as info
    from streampca.api.merge import merge as merge
    from streampca.api.reconstruct import reconstruct as reconstruct
    from streampca.api.report import report as report
    from streampca.api.transform import transform as transform
    from streampca.api.update import update as update
    from streampca.errors import StreamPCAError as StreamPCAError
    from streampca.estimator.pca import StreamingPCA as StreamingPCA

# Each name is imported on first use, so that `streampca --help` loads no numerical library.
_HOMES = {
    "fit": "api.fit",
    "transform": "api.transform",
    "reconstruct": "api.reconstruct",
    "update": "api.update",
    "merge": "api.merge",
    "compare": "api.compare",
    "export": "api.export",
    "report": "api.report",
    "info": "api.info",
    "demo": "api.demo",
    "load": "api.fitted",
    "FittedModel": "api.fitted",
    "StreamingPCA": "estimator.pca",
    "StreamPCAError": "errors",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
