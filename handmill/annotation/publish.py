"""A solution as one source of an ordinary dataset."""

import io
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import pyarrow as pa

from handmill.annotation.depth.pictures import crop_picture
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.meshes import Mesher
from handmill.annotation.progress import Progress, reported, silent
from handmill.annotation.project import Project, Solution
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.curate import commit
from handmill.detection.protocol import Hand
from handmill.detection.tracking import TrackedHand
from handmill.errors import UsageError
from handmill.fitting.hands import cleaned, read_hands
from handmill.fitting.result import blank_invalid, described
from handmill.hand.camera import project as to_pixels
from handmill.media.frame import Frame
from handmill.sharing.card import write_card
from handmill.stages.detect import Row, detection_rows, detection_table
from handmill.stages.fit import with_fit
from handmill.storage.dataset import Dataset
from handmill.storage.draft import Draft
from handmill.storage.folder import Folder
from handmill.storage.layout import INFO
from handmill.storage.ledger import Batch, SourceRecord
from handmill.storage.schema import HANDS, to_numpy
from handmill.threads import in_parallel, one_thread

SKELETON = "joints.npz"
_ROWS_AT_ONCE = 128
_EVEN_ODDS_MM = 15  # the uncertainty at which a joint's confidence is one half


@dataclass(frozen=True)
class Publication:
    out: str
    frames: int
    annotated: int
    kept: int
    least_certain: int | None
    refused: list[int]  # annotated frames that were not written

    @property
    def headline(self) -> str:
        counts = f"{self.kept:,} of {self.frames:,} frames are labelled, from {self.annotated:,} annotated."
        if self.refused:
            listed = ", ".join(map(str, self.refused[:5])) + ("..." if len(self.refused) > 5 else "")
            return f"{counts} Check the annotated frames that were left out: {listed}."
        return counts + (
            "" if self.least_certain is None else f" The least certain is frame {self.least_certain}."
        )


def check_destination(project: Project, out: str) -> str:
    """The dataset's address, once it is known to take this sequence. By default it lies in the project."""
    folder = Folder.at(out or project.folder / "dataset")
    if folder.exists(INFO):
        (dataset := Dataset.open(folder.uri)).require_model(project.model)
        dataset.require_origin("annotate")
        if dataset.has_removed(project.info.id):
            raise UsageError(f"this sequence was removed from {folder.uri}; use another --out")
    return folder.uri


@one_thread()
def publish(evidence: Evidence, solution: Solution, out: str, progress: Progress = silent) -> Publication:
    """Write the rows in place of any earlier ones of this sequence, and the skeleton into the project."""
    project = evidence.project
    source, mesher = _source(project, found=len(evidence)), Mesher(project.model, solution)
    _write_skeleton(project, solution, mesher)
    with Dataset.create_or_edit(out, project.model, "annotate") as dataset:
        draft = Draft(Batch(number=dataset.ledger.next_number, sources=[source], origin="annotate"))
        parts = np.array_split(np.arange(len(evidence)), len(evidence) // _ROWS_AT_ONCE + 1)
        tables = in_parallel(
            partial(_table, evidence, solution, mesher, source), reported(parts, "Writing", progress)
        )
        draft.write(dataset.folder, "hands", HANDS, tables)
        commit(dataset, draft)
        write_contact_sheet(dataset)
        write_card(dataset)
        kept = dataset.ledger.batch_of(source.id).sources[0].kept
    project.note_written(dataset.folder.uri)
    least_certain = solution.least_certain(besides=evidence.frames[list(evidence.marks)].tolist())
    refused = [int(evidence.frames[row]) for row in evidence.marks if not solution.fits[row]]
    counts = project.info.frames, len(evidence.marks), kept
    return Publication(dataset.folder.uri, *counts, least_certain, refused)


def _source(project: Project, found: int) -> SourceRecord:
    info = project.info
    facts = info.model_dump(include={"id", "title", "width", "height", "fps", "frames"})
    return SourceRecord(
        uri=project.folder.name, kind="depth", duration_s=info.frames / info.fps, found=found, **facts
    )


def _write_skeleton(project: Project, solution: Solution, mesher: Mesher) -> None:
    fits = solution.fits
    np.savez(
        content := io.BytesIO(),
        frame_index=solution.frames[fits],
        joints_3d=(mesher.joints_mm(solution.poses[fits]) * project.mirror / 1000).astype(np.float32),
        uncertainty_mm=solution.uncertainty_mm[fits],
        is_left=np.full(fits.sum(), project.info.is_left),
        K=project.K,
    )
    Folder.at(project.folder).write(SKELETON, content.getvalue())


def _table(
    evidence: Evidence, solution: Solution, mesher: Mesher, source: SourceRecord, rows: np.ndarray
) -> pa.Table:
    project, poses, uncertainty_mm = evidence.project, solution.poses[rows], solution.uncertainty_mm[rows]
    pixels = to_pixels(mesher.joints_mm(poses) * project.mirror, project.K)
    seen = detection_table(
        [_row(evidence, source, *each) for each in zip(rows, pixels, uncertainty_mm, strict=True)]
    )
    hands = read_hands(to_numpy(seen, "keypoints"), None, project.info.is_left, project.K, None)
    fitted = described(project.model, cleaned(hands), mesher.parameters(poses), uncertainty_mm)
    fitted.valid[~solution.fits[rows]] = False
    blank_invalid(fitted)
    return with_fit(seen, fitted)


def _row(
    evidence: Evidence, source: SourceRecord, row: int, pixels: np.ndarray, uncertainty_mm: float
) -> Row:
    """The keypoints are the person's marks where there are any, and else the personal skeleton."""
    project, crop, frame = evidence.project, evidence.crop(row), int(evidence.frames[row])
    confidence = np.full(len(pixels), 1 / (1 + (uncertainty_mm / _EVEN_ODDS_MM) ** 2))
    visibility = np.full(len(pixels), np.nan)
    for joint, mark in enumerate(evidence.marks[row].joints if row in evidence.marks else ()):
        if mark.pixel:
            pixels[joint], confidence[joint] = mark.pixel, 1
        if mark.visible is not None:
            visibility[joint] = mark.visible
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    bgr = cv2.warpAffine(crop_picture(crop), crop.from_frame[:2], (source.width, source.height), flags=flags)
    hand = TrackedHand(hand=Hand(pixels, confidence, project.info.is_left), track_id=0)
    (detection,) = detection_rows(source, Frame(frame, frame / source.fps, bgr), [hand])
    return detection | {
        "origin": "annotated" if row in evidence.marks else "inferred",
        "visibility": visibility,
    }
