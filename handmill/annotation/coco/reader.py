"""The hands in a COCO keypoints file."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, ConfigDict, ValidationError

from handmill.annotation.coco.joint_names import Side, joints_named, side_in
from handmill.errors import UsageError

UNMARKED, HIDDEN, VISIBLE = 0, 1, 2
_MOST_BYTES = 500_000_000
_IN_ORDER = {joint: joint for joint in range(21)}


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Image(_Record):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Record):
    id: str
    name: str | None = None
    keypoints: list[str] | None = None


class _Annotation(_Record):
    """With the fields in which handmill, InterHand2.6M, CVAT and COCO-WholeBody give the side."""

    image_id: str
    category_id: str | None = None
    keypoints: list[float | None] | None = None
    is_left: bool | None = None
    hand_type: str | None = None
    side: str | None = None
    attributes: dict[str, Any] | None = None
    lefthand_kpts: list[float | None] | None = None
    righthand_kpts: list[float | None] | None = None

    @property
    def stated_side(self) -> Side:
        if self.is_left is not None:
            return self.is_left
        for name, value in (self.attributes or {}).items():
            if isinstance(value, bool) and (side := side_in(name)) is not None:
                return side == value
        values = [self.hand_type, self.side, *(self.attributes or {}).values()]
        return side_in(" ".join(value for value in values if isinstance(value, str)))


class _File(_Record):
    images: list[Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


@dataclass(frozen=True, eq=False)
class MarkedHand:
    """`keypoints` are x, y and COCO's flag, in OpenPose order."""

    image: Image
    is_left: Side
    keypoints: Float[np.ndarray, "21 3"]


def read_hands(path: Path) -> tuple[list[Image], list[MarkedHand]]:
    """All the pictures, and the hands that have a mark."""
    try:
        file = _File.model_validate(json.loads(_content(path)))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise UsageError(f"it is not a COCO keypoints file: at {place}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not JSON: {error}") from None
    images, categories = {each.id: each for each in file.images}, {each.id: each for each in file.categories}
    if len(images) < len(file.images):
        raise UsageError("two of its images have the same id")
    layouts = {key: joints_named(each.keypoints) for key, each in categories.items() if each.keypoints}
    hands = []
    for annotation in file.annotations:
        if (image := images.get(annotation.image_id)) is None:
            raise UsageError(f"an annotation has the image_id {annotation.image_id}, which no image has")
        key = annotation.category_id or next(iter(categories), "")
        try:
            found = list(_hands_of(annotation, categories.get(key), layouts.get(key)))
        except UsageError as error:
            raise UsageError(f"{image.file_name}: {error}") from None
        hands += [MarkedHand(image, side, keypoints) for side, keypoints in found if keypoints[:, 2].any()]
    if not hands:
        names = next(
            (each.keypoints for each in file.categories if each.keypoints and not layouts[each.id]), []
        )
        raise UsageError(
            f"the keypoints {', '.join(names[:4])}... are not a hand's, such as wrist and index_tip"
            if names
            else "it has no marked keypoints: in CVAT, mark skeletons and export them as COCO Keypoints"
        )
    return file.images, hands


def _content(path: Path) -> bytes:
    """CVAT's export is a zip."""
    try:
        if not zipfile.is_zipfile(path):
            _check_size(path.stat().st_size)
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".json")]
            members = [each for each in members if not Path(each.filename).name.startswith(".")]
            if len(members) != 1:
                raise UsageError(f"it holds {len(members)} .json files: unpack it, and give one")
            _check_size(members[0].file_size)
            return archive.read(members[0])
    except (OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise UsageError(f"it cannot be read: {error}") from None


def _check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise UsageError(f"it has more than {_MOST_BYTES // 10**6} MB")


def _hands_of(
    annotation: _Annotation, category: _Category | None, layout: dict[Side, dict[int, int]] | None
) -> Iterator[tuple[Side, np.ndarray]]:
    for is_left, values in (True, annotation.lefthand_kpts), (False, annotation.righthand_kpts):
        if values:
            yield is_left, _keypoints(values, 21, _IN_ORDER)
    if not annotation.keypoints or annotation.lefthand_kpts or annotation.righthand_kpts:
        return
    count = len(category.keypoints) if category and category.keypoints else 21
    sides = [annotation.stated_side, side_in(category.name or "") if category else None]
    for side, places in ({None: _IN_ORDER} if layout is None else layout).items():
        said = next((each for each in (side, *sides) if each is not None), None)
        yield said, _keypoints(annotation.keypoints, count, places)


def _keypoints(values: list[float | None], count: int, places: dict[int, int]) -> Float[np.ndarray, "21 3"]:
    if len(values) != 3 * count:
        raise UsageError(
            f"{count} keypoints need {3 * count} numbers (x, y and a flag each), not {len(values)}"
        )
    keypoints = np.zeros((21, 3))
    keypoints[list(places)] = np.array(values, float).reshape(-1, 3)[list(places.values())]
    keypoints[np.isnan(keypoints).any(axis=1) | ~keypoints[:, :2].any(axis=1)] = UNMARKED
    if odd := set(keypoints[:, 2].tolist()) - {UNMARKED, HIDDEN, VISIBLE}:
        raise UsageError(f"a keypoint's flag is {odd.pop():g}, not 0 (unmarked), 1 (hidden) or 2 (visible)")
    return keypoints
