"""Videos in, a curated 3D hand-mesh dataset out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handmill.errors import UsageError
    from handmill.fitting.api import fit
    from handmill.hand.smplx_layers import to_smplx, to_smplx_hand_poses
    from handmill.launch.local import collect
    from handmill.network.data.samples import HandDataset
    from handmill.network.predictor import load
    from handmill.sharing.convert import convert
    from handmill.sharing.export import export
    from handmill.stages.stage import Stage

__all__ = [
    "HandDataset",
    "Stage",
    "UsageError",
    "collect",
    "convert",
    "export",
    "fit",
    "load",
    "to_smplx",
    "to_smplx_hand_poses",
]

# Each name is imported on first use: Prefect, Numba and torch take seconds to load.
_HOMES = {
    "HandDataset": "network.data.samples",
    "Stage": "stages.stage",
    "UsageError": "errors",
    "collect": "launch.local",
    "convert": "sharing.convert",
    "export": "sharing.export",
    "fit": "fitting.api",
    "load": "network.predictor",
    "to_smplx": "hand.smplx_layers",
    "to_smplx_hand_poses": "hand.smplx_layers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'handmill' has no attribute {name!r}")
    return getattr(import_module(f"handmill.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
