"""`handmill fit`: the same fit, from one .npz file to another."""

import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from handmill.errors import UsageError
from handmill.fitting.api import fit
from handmill.fitting.result import Fit

_INPUTS = (
    *("keypoints", "joints_3d", "is_left", "K", "image_size"),
    *("confidence", "track_id", "timestamp", "detector"),
    *("depth", "world", "spread", "visibility", "left_probability"),
)


def fit_file(
    source: Path, out: Path, solver: str = "fast", model: Path | None = None, device: str = "cpu"
) -> Fit:
    """Fit the arrays in `source`, named as the arguments of `fit`, and write the fit's columns to `out`."""
    inputs = _read(source)
    if out.is_dir() or (out.exists() and out.samefile(source)):
        raise UsageError(f"cannot write {out}: it is {'a folder' if out.is_dir() else 'the input'}")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent, prefix=".fit-") as folder:
            result = fit(**inputs, solver=solver, model=model, device=device)
            columns: dict[str, Any] = result.columns()
            np.savez(unfinished := Path(folder, "fit.npz"), **columns)
            unfinished.replace(out)
    except OSError as error:
        raise UsageError(f"cannot write {out}: {error.strerror}") from error
    return result


def _read(source: Path) -> dict[str, Any]:
    try:
        with source.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if not {"keypoints", "joints_3d"} & set(arrays):
                raise UsageError(f"{source} has neither keypoints nor joints_3d, only: {', '.join(arrays)}")
            inputs = {name: arrays[name] for name in _INPUTS if name in arrays}
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"cannot read {source} as an .npz file of plain arrays: {error}") from error
    return {name: str(array) if name == "detector" else array for name, array in inputs.items()}
