"""`handmill.load`: from a picture to the meshes of its hands, in one call."""

import os
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from handmill.detection.catalogue import BUILTIN
from handmill.detection.registry import load_detector
from handmill.detection.tracking import track_hands
from handmill.devices import torch_device
from handmill.errors import SourceError, UsageError
from handmill.hand.arrays import Picture
from handmill.hand.camera import image_vertices, project
from handmill.hand.topology import Faces
from handmill.media.frame import Frame
from handmill.media.photos import read_photo
from handmill.network.checkpoint import Checkpoint
from handmill.network.lifting import at_usual_size
from handmill.network.model.network import DETECTED, MeshNetwork
from handmill.network.settings import LOOKS, Loading
from handmill.network.threads import one_torch_thread
from handmill.settings import Optics
from handmill.stages.detect import detection_rows, detection_table
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import DETECTIONS, to_numpy, to_table
from handmill.threads import in_parallel

Location = str | os.PathLike[str]

_CROPS_AT_ONCE = 32
_LOOKS_IN_A_VIDEO = 1


@dataclass(frozen=True)
class Meshes:
    """One row a hand, from left to right. The names are a dataset's; `vertices_3d` are in camera space.

    `faces` are a right hand's: reverse each for a left one.
    """

    is_left: Bool[np.ndarray, " hands"]
    vertices: Float[np.ndarray, "hands 778 3"]
    vertices_3d: Float[np.ndarray, "hands 778 3"]
    joints_2d: Float[np.ndarray, "hands 21 2"]
    joints_3d: Float[np.ndarray, "hands 21 3"]
    confidence: Float[np.ndarray, "hands 21"]
    K: Float[np.ndarray, "hands 3 3"]
    faces: Faces

    def __len__(self) -> int:
        return len(self.is_left)


@dataclass(frozen=True)
class Predictor:
    network: MeshNetwork
    settings: Loading

    def __call__(
        self, picture: Location | Image.Image | ArrayLike, *, focal_px: float | None = None
    ) -> Meshes:
        """The hands in a photo's file, a PIL image, or an array of RGB bytes."""
        focal_px = Optics.load(focal_px=focal_px).focal_px
        hands, model = detect_in_photo(Frame(0, 0, _as_bgr(picture)), self.settings), self.network.model
        K = to_numpy(hands, "K").copy()
        if focal_px:
            K[:, [0, 1], [0, 1]] = focal_px
        meshes = camera_meshes(self.network, to_table(DETECTIONS, {"K": K}, hands), LOOKS)
        joints, confidence = model.joint_regressor @ meshes, to_numpy(hands, "confidence")
        return Meshes(
            to_numpy(hands, "is_left"),
            image_vertices(meshes, K),
            meshes,
            project(joints, K),
            joints,
            confidence,
            K,
            model.faces,
        )


def load(
    run: Location, *, device: str = "cpu", model: Location | None = None, weights: Location | None = None
) -> Predictor:
    """A trained network with the built-in detector, as a function from a picture to its `Meshes`.

    Args:
        run: the run's folder, or its checkpoint.
        device: "cpu", "cuda" or "cuda:N".
        model: where the network's MANO is, if it has moved or is new to this machine.
        weights: a folder with the detector's networks, in place of their download.
    """
    settings = Loading.load(device=device, model=model, weights=weights)
    network = Checkpoint.load(Path(run), settings.model, settings.weights).network
    return Predictor(network.to(torch_device(device)), settings)


def detect_in_photo(photo: Frame, settings: Loading) -> pa.Table:
    """The rows that `collect` would fit."""
    detector = load_detector(BUILTIN.name, device=settings.device, weights=settings.weights)
    [(_, found)] = track_hands(detector, Path(), [photo])
    return detection_table(list(detection_rows(SourceRecord(id="photo", uri="", kind="photo"), photo, found)))


def camera_meshes(
    network: MeshNetwork, hands: pa.Table, looks: int | None = None
) -> Float[np.ndarray, "hands 778 3"]:
    """The meshes of detections in camera space. By default a photo gets more looks."""
    columns, model = {name: to_numpy(hands, name) for name in DETECTED}, network.model
    sources = to_numpy(hands, "source_id")
    is_in_video = np.isin(sources, np.unique(sources[to_numpy(hands, "frame_index") > 0]))
    counts = np.full(len(hands), looks) if looks else np.where(is_in_video, _LOOKS_IN_A_VIDEO, LOOKS)
    groups = [
        rows
        for alike in (np.flatnonzero(counts == count) for count in np.unique(counts))
        for rows in np.split(alike, range(_CROPS_AT_ONCE, len(alike), _CROPS_AT_ONCE))
    ]

    def predicted(rows: np.ndarray) -> np.ndarray:
        return network.of_detections({name: each[rows] for name, each in columns.items()}, counts[rows[0]])

    meshes_px = np.empty((len(hands), *model.v_template.shape))
    with one_torch_thread():
        for rows, result in zip(groups, in_parallel(predicted, groups), strict=True):
            meshes_px[rows] = result
    return at_usual_size(meshes_px, columns["K"], model.joint_regressor, model.v_template)


def _as_bgr(picture: Location | Image.Image | ArrayLike) -> Picture:
    if isinstance(picture, str | os.PathLike):
        try:
            return read_photo(Path(picture).expanduser()).bgr
        except SourceError as error:
            raise UsageError(f"cannot read {picture}: {error}") from None
    if isinstance(picture, Image.Image):
        picture = ImageOps.exif_transpose(picture).convert("RGB")
    rgb = np.atleast_3d(np.asarray(picture))
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] not in (1, 3, 4) or not rgb.size:
        raise UsageError(
            f"a picture must be uint8 of shape (height, width, 3), not {rgb.dtype} of {rgb.shape}"
        )
    return cv2.cvtColor(
        np.ascontiguousarray(rgb), cv2.COLOR_GRAY2BGR if rgb.shape[2] == 1 else cv2.COLOR_RGB2BGR
    )
