"""One Wavefront OBJ file a hand, in camera space and metres."""

import numpy as np

from handmill.sharing.geometry import MESH_LABEL, camera_vertices
from handmill.sharing.job import Job
from handmill.sharing.shards import file_stem, rows

NAMES = ("meshes",)


def write(job: Job) -> None:
    """A left hand is a mirrored one, so its faces wind the other way to keep their normals outward."""
    faces = job.dataset.faces
    right, left = (_lines("f %d %d %d\n", each + 1) for each in (faces, faces[:, ::-1]))
    for samples in job.samples():
        for row in rows(samples, ("sample_id", "is_left", *MESH_LABEL)):
            text = _lines("v %.6f %.6f %.6f\n", camera_vertices(row)) + (left if row["is_left"] else right)
            name = f"meshes/{samples.source.id}/{file_stem(row['sample_id'])}.obj"
            job.out.write(name, text.encode(), durable=False)


def _lines(line: str, triples: np.ndarray) -> str:
    return line * len(triples) % tuple(triples.ravel().tolist())
