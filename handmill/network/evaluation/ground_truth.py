"""A benchmark's ground truth: COCO keypoints, and the FreiHAND layout."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from handmill.errors import UsageError
from handmill.hand.camera import image_vertices, project
from handmill.network.evaluation.metrics import Space, Truth, distances
from handmill.network.lifting import label_scale

T = TypeVar("T")

_LEAST_JOINTS = 4  # fewer do not place a crop
_SAME_TOPOLOGY_M = 0.01
_FREIHAND_SPLITS = ("evaluation", "training")


@dataclass(frozen=True)
class LabelledHand:
    """`truth` has one row. `is_left` is None where the labels do not say."""

    truth: Truth
    is_left: bool | None

    @property
    def labelled_px(self) -> Float[np.ndarray, "joints 2"]:
        joints = self.truth.joints_2d[0]
        return joints[~np.isnan(joints[:, 0])]


Photos = Iterator[tuple[Path, list[LabelledHand]]]


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str = ""
    keypoints: list[FiniteFloat] = []
    lefthand_kpts: list[FiniteFloat] = []
    righthand_kpts: list[FiniteFloat] = []
    is_left: bool | None = None

    def hands(self, category_is_left: bool | None) -> Iterator[LabelledHand]:
        side = category_is_left if self.is_left is None else self.is_left
        for values, is_left in (
            (self.keypoints, side),
            (self.lefthand_kpts, True),
            (self.righthand_kpts, False),
        ):
            if len(values) == 21 * 3 and sum(seen > 0 for seen in values[2::3]) >= _LEAST_JOINTS:
                joints = np.reshape(values, (1, 21, 3))
                yield LabelledHand(Truth(np.where(joints[..., 2:] > 0, joints[..., :2], np.nan)), is_left)


class _Category(BaseModel):
    id: int | str
    name: str


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def read_coco(file: Path, images: Path | None) -> Photos:
    """Hands of 21 keypoints, and those of COCO-WholeBody. Without `images`, photos lie near the file."""
    coco = _read(file, TypeAdapter(_Coco))
    sides = {
        category.id: is_left
        for category in coco.categories
        for word, is_left in (("left", True), ("right", False))
        if word in category.name.lower()
    }
    hands: dict[int | str, list[LabelledHand]] = defaultdict(list)
    for each in coco.annotations:
        hands[each.image_id] += each.hands(sides.get(each.category_id))
    folders = (
        [images] if images else [home / sub for home in file.resolve().parents[:2] for sub in ("", "images")]
    )
    for image in coco.images:
        if hands[image.id]:
            if not (found := [path for each in folders if (path := each / image.file_name).is_file()]):
                raise UsageError(f"cannot find {image.file_name!r}; name its folder with --images")
            yield found[0], hands[image.id]


def freihand_splits(folder: Path) -> list[str]:
    return [split for split in _FREIHAND_SPLITS if (folder / f"{split}_xyz.json").is_file()]


def read_freihand(folder: Path, split: str, regressor: Float[np.ndarray, "21 778"]) -> Photos:
    """Right hands. Their meshes count only if they are of the network's own hand model."""
    joints, K = _array(folder / f"{split}_xyz.json", 21), _array(folder / f"{split}_K.json", 3)
    meshes = _array(file, 778) if (file := folder / f"{split}_verts.json").is_file() else None
    if len(K) != len(joints) or (meshes is not None and len(meshes) != len(joints)):
        raise UsageError(f"the {split}_*.json files in {folder} differ in length")
    if meshes is not None and distances(regressor @ meshes, joints).mean() > _SAME_TOPOLOGY_M:
        meshes = None
    for path in sorted((folder / split / "rgb").glob("[0-9]" * 8 + ".*")):
        rows = [int(path.name[:8]) % len(joints)]  # the training set repeats each hand on four backgrounds
        mesh_px = None if meshes is None else image_vertices(meshes[rows], K[rows])
        px_per_m = label_scale((joints if meshes is None else meshes)[rows], K[rows])
        truth = Truth(project(joints[rows], K[rows]), Space(joints[rows], K[rows], px_per_m, mesh_px))
        yield path, [LabelledHand(truth, is_left=False)]


def _array(file: Path, points: int) -> Float[np.ndarray, "hands points 3"]:
    hands = _read(file, TypeAdapter(list[list[tuple[FiniteFloat, FiniteFloat, FiniteFloat]]]))
    if {len(hand) for hand in hands} != {points}:
        raise UsageError(f"{file} must hold a list of {points} x 3 numbers for each hand")
    return np.array(hands)


def _read(file: Path, kind: TypeAdapter[T]) -> T:
    try:
        return kind.validate_json(file.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {file}: {error}") from None
