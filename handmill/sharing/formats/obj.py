"""One Wavefront OBJ file a hand, in camera space and metres."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float

from handmill.hand.skeleton import TIPS
from handmill.sharing.shards import Samples, rows
from handmill.storage.folder import Folder

NAMES = ("meshes",)
_COLUMNS = ("sample_id", "is_left", "vertices", "joints_2d", "joints_3d", "K")


def write(sources: Iterable[Samples], out: Folder, faces: np.ndarray) -> None:
    """A left hand is a mirrored one, so its faces wind the other way to keep their normals outward."""
    right, left = (_lines("f %d %d %d\n", each + 1) for each in (faces, faces[:, ::-1]))
    for samples in sources:
        for row in rows(samples, _COLUMNS):
            text = _lines("v %.6f %.6f %.6f\n", _camera_vertices(row)) + (left if row["is_left"] else right)
            out.write(f"meshes/{samples.source.id}/{row['sample_id']}.obj", text.encode(), durable=False)


def _lines(line: str, triples: np.ndarray) -> str:
    return line * len(triples) % tuple(triples.ravel().tolist())


def _camera_vertices(row: dict[str, Any]) -> Float[np.ndarray, "778 3"]:
    """Undoes the label without the hand model: fingertips are vertices, so they give the scale of its z."""
    pixels, scaled_z = row["vertices"][:, :2].astype(float), row["vertices"][:, 2].astype(float)
    tips = np.linalg.norm(pixels - row["joints_2d"][TIPS, None], axis=2).argmin(axis=1)
    z = scaled_z * np.median(row["joints_3d"][TIPS, 2] / scaled_z[tips])
    return np.asarray(np.c_[pixels, np.ones(len(z))] @ np.linalg.inv(row["K"]).T * z[:, None])
