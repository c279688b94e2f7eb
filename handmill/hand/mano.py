"""Read the user's MANO file without chumpy, and without running any code that the pickle names.

Every class or function that such a pickle may name is replaced by a record of its arguments and state.
The arrays are then rebuilt from those records.
"""

import io
import pickle
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from handmill.errors import UsageError

FILE_NAME = "MANO_RIGHT.pkl"
MAX_BYTES = 64 * 2**20  # the real file has about 4 MB
PARENTS = (-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 0, 10, 11, 0, 13, 14)
TIPS = (744, 320, 443, 554, 671)

_SHAPES = {
    "v_template": (778, 3),
    "shapedirs": (778, 3, 10),
    "posedirs": (778, 3, 135),
    "J_regressor": (16, 778),
    "weights": (778, 16),
    "f": (1538, 3),
    "kintree_table": (2, 16),
}
_POSE_KEYS = ("hands_mean", "hands_coeffs", "hands_components")
_PACKAGES = {
    "numpy": {"_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"},
    "scipy": {"csc_matrix"},
    "chumpy": {"Ch", "Select"},
    "copy_reg": {"_reconstructor"},
    "copyreg": {"_reconstructor"},
    "__builtin__": {"object", "set"},
    "builtins": {"object", "set"},
    "_codecs": {"encode"},
}


def read_mano(path: Path) -> dict[str, np.ndarray]:
    """The arrays of the right hand, under the names of `HandModel`'s fields."""
    try:
        content = _read_bytes(path)
    except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise UsageError(f"Cannot read the hand model {path}: {error}") from error
    try:
        arrays = _arrays(_Unpickler(io.BytesIO(content), encoding="latin1").load())
    except Exception as error:  # unpickling a damaged file can raise anything
        raise UsageError(
            f"{path} is not a MANO model ({error}). Give mano_v1_2.zip, its folder or {FILE_NAME}."
        ) from error
    wrist, middle_knuckle = arrays["J_regressor"][[0, 4]] @ arrays["v_template"]
    if middle_knuckle[0] > wrist[0]:
        raise UsageError(f"{path} is a left hand. Give {FILE_NAME}: it serves both hands.")
    return arrays


def _read_bytes(path: Path) -> bytes:
    if path.is_dir():
        places = (FILE_NAME, f"*/{FILE_NAME}", f"*/*/{FILE_NAME}")
        path = _first([file for place in places for file in sorted(path.glob(place))], path)
    if path.suffix.lower() != ".zip":
        _check_size(path.stat().st_size, path)
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        member = _first([name for name in archive.namelist() if PurePosixPath(name).name == FILE_NAME], path)
        _check_size(archive.getinfo(member).file_size, path)
        return archive.read(member)


def _first(found: list[Any], path: Path) -> Any:
    if not found:
        raise UsageError(f"{path} holds no {FILE_NAME}.")
    return found[0]


def _check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise UsageError(f"{path} is not a MANO model: it is larger than {MAX_BYTES // 2**20} MB.")


class _Record:
    """Stands for the result of calling `name` with `args` and then giving it `state`."""

    name = ""
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Record]:
        if name not in _PACKAGES.get(module.partition(".")[0], ()):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which was refused")
        return type(name, (_Record,), {"name": name})


def _arrays(records: Any) -> dict[str, np.ndarray]:
    if missing := [key for key in _SHAPES if not isinstance(records, dict) or key not in records]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    arrays = {key: _checked(key, _array(records[key])) for key in _SHAPES}
    if tuple(arrays.pop("kintree_table")[0, 1:]) != PARENTS[1:]:
        raise ValueError("its joints are linked differently")
    faces = arrays.pop("f")
    if faces.min() < 0 or faces.max() >= len(arrays["v_template"]):
        raise ValueError("its faces name vertices that it lacks")
    if all(key in records for key in _POSE_KEYS):
        mean, coefficients, components = (_array(records[key]) for key in _POSE_KEYS)
        arrays["poses"] = (mean + coefficients @ components).reshape(len(coefficients), 45)
    return {**arrays, "faces": faces, "tips": np.array(TIPS)}


def _checked(key: str, array: np.ndarray) -> np.ndarray:
    if array.shape != _SHAPES[key]:
        raise ValueError(f"its {key} has shape {array.shape}, expected {_SHAPES[key]}")
    if not np.isfinite(array).all():
        raise ValueError(f"its {key} is not finite")
    return array


def _array(record: _Record) -> np.ndarray:
    state = record.state
    match record.args[0].name if record.name == "_reconstructor" else record.name:
        case "_reconstruct":
            _, shape, dtype, is_fortran, data = state
            return _numbers(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        case "_frombuffer":
            data, dtype, shape, order = record.args
            return _numbers(data, dtype).reshape(shape, order=order)
        case "Ch":
            return _array(state["x"])
        case "Select":
            return _array(state["a"]).ravel()[_array(state["idxs"])].reshape(state["preferred_shape"])
        case "csc_matrix":
            return _joint_regressor(*(_array(state[key]) for key in ("data", "indices", "indptr")))
    raise ValueError(f"it has a {record.name} in place of an array")


def _numbers(data: Any, dtype: _Record) -> np.ndarray:
    # Python 2 stores bytes as text; Python 3 does so, wrapped in a call, under the older protocols.
    data = data.args[0] if isinstance(data, _Record) else data
    data = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(data, np.dtype(dtype.args[0]).newbyteorder(dtype.state[1]))


def _joint_regressor(values: np.ndarray, rows: np.ndarray, column_starts: np.ndarray) -> np.ndarray:
    dense = np.zeros(_SHAPES["J_regressor"])
    columns = np.searchsorted(column_starts, np.arange(len(values)), side="right") - 1
    np.add.at(dense, (rows, columns), values)
    return dense
