"""Taking a COCO file's keypoints into a project, all of them or none."""

import logging
from collections import defaultdict
from pathlib import Path, PureWindowsPath

import numpy as np

from handmill.annotation.coco.frame_names import frames_named
from handmill.annotation.coco.reader import UNMARKED, VISIBLE, Image, MarkedHand, read_hands
from handmill.annotation.crops import follow_marks, holds
from handmill.annotation.inference.lift import FEWEST_PLACED
from handmill.annotation.progress import Progress, silent
from handmill.annotation.project import Project
from handmill.annotation.terms.marks import Mark, Marks
from handmill.errors import UsageError
from handmill.media.frame_folders import frame_files

log = logging.getLogger(__name__)


def import_marks(project: Project, path: Path, replace: bool = False, progress: Progress = silent) -> int:
    """Confirm the file's marks, and put the crops on them. Returns the number of frames confirmed.

    A frame's earlier marks are given up only with `replace`.
    """
    try:
        images, hands = read_hands(path.expanduser())
        is_left = _side(project, hands)
        marks = _marks_by_frame(project, images, [each for each in hands if each.is_left in (None, is_left)])
    except UsageError as error:
        raise UsageError(f"cannot import {path}: {error}") from None
    earlier = project.marks()
    clashes = [frame for frame in marks if earlier.get(frame, Marks()) not in (Marks(), marks[frame])]
    if clashes and not replace:
        raise UsageError(
            f"{len(clashes):,} frames have other marks already, the first being frame {min(clashes)}: "
            "give --replace to take those of the file"
        )
    if is_left != project.info.is_left:
        log.warning("The marks are of a %s hand, so the project now is too.", _name(is_left))
        project.update(is_left=is_left)
    project.save_all_marks(marks)
    follow_marks(project, progress)
    if drafts := [frame for frame, each in marks.items() if not each.confirmed]:
        log.warning(
            "%d frames have too few marks and stay drafts; the first is frame %d.", len(drafts), drafts[0]
        )
    return len(marks) - len(drafts)


def _name(is_left: bool) -> str:
    return "left" if is_left else "right"


def _side(project: Project, hands: list[MarkedHand]) -> bool:
    """The project's, unless the file has only the other and nothing in the project speaks against that."""
    is_left = project.info.is_left
    if any(each.is_left in (None, is_left) for each in hands):
        return is_left
    if is_left or project.info.color or any(each.confirmed for each in project.marks().values()):
        raise UsageError(
            f"it marks only {_name(not is_left)} hands, but the project is of a {_name(is_left)} one"
        )
    return True


def _marks_by_frame(project: Project, images: list[Image], hands: list[MarkedHand]) -> dict[int, Marks]:
    series = _frame_names(project)
    frames = frames_named([each.file_name for each in images], series)
    if unknown := [each.image.file_name for each in hands if each.image.file_name not in frames]:
        raise UsageError(
            f"{unknown[0]} is none of the project's frames, which are {series[0][0]} to {series[0][-1]}"
        )
    tells_visibility = any((each.keypoints[:, 2] == VISIBLE).any() for each in hands)
    by_frame = defaultdict(list)
    for hand in hands:
        by_frame[frames[hand.image.file_name]].append(hand)
    return {
        frame: _the_one(project, frame, found, tells_visibility) for frame, found in sorted(by_frame.items())
    }


def _frame_names(project: Project) -> list[list[str]]:
    """A layer of a stack is named by its number."""
    rows = project.database.select("SELECT frame, path, layer FROM frames ORDER BY frame")
    series = [[PureWindowsPath(path).name if layer is None else str(frame) for frame, path, layer in rows]]
    if project.info.color and (folder := project.folder / project.info.color).is_dir():
        series.append([each.name for each in frame_files(folder)][: len(rows)])
    return series


def _the_one(project: Project, frame: int, hands: list[MarkedHand], tells_visibility: bool) -> Marks:
    """Of several hands in one picture, the one in the frame's crop."""
    if len(names := sorted({each.image.file_name for each in hands})) > 1:
        raise UsageError(f"{names[0]} and {names[1]} are both frame {frame}: export one sequence at a time")
    marks = list({_marks(project, each, tells_visibility) for each in hands})
    if len(marks) > 1 and (crop := project.crop(frame)):
        marks = [each for each in marks if holds(crop.centre, project.K, each.pixels)]
    if len(marks) != 1:
        raise UsageError(f"{names[0]} has {len(hands)} hands: give each a side, or mark only one")
    return marks[0]


def _marks(project: Project, hand: MarkedHand, tells_visibility: bool) -> Marks:
    """Files in which nothing is visible use the flag 1 for any marked joint."""
    size, image = np.array([project.info.width, project.info.height]), hand.image
    scale = size / [image.width or size[0], image.height or size[1]]
    if not abs(scale[0] / scale[1] - 1) < 0.01:
        raise UsageError(
            f"{image.file_name} has {image.width:g} x {image.height:g} pixels, so it is not aligned with "
            f"the depth's {size[0]} x {size[1]}"
        )
    pixels, flags = hand.keypoints[:, :2] * scale + (scale - 1) / 2, hand.keypoints[:, 2]
    is_marked = flags != UNMARKED
    if np.abs(hand.keypoints[is_marked, :2]).max() <= 1:
        raise UsageError(f"{image.file_name} has keypoints between 0 and 1, but they must be in pixels")
    if (np.abs(pixels[is_marked] - size / 2) > size).any():
        raise UsageError(f"{image.file_name} has a keypoint far outside the frame")
    joints = (
        Mark(pixel=(x, y), visible=flag == VISIBLE if tells_visibility else None) if flag else Mark()
        for (x, y), flag in zip(pixels.tolist(), flags.tolist(), strict=True)
    )
    return Marks(joints=tuple(joints), confirmed=bool(is_marked.sum() >= FEWEST_PLACED))
