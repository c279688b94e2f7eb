"""Annotation of a real depth sequence: a hand picks up a block, seen by a stereo camera that blurs fingers.

The marks are the set's own clicks, taken in as COCO keypoints. The truth is triangulated from 8 views.
"""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import harness
import numpy as np
import pyarrow.dataset

from handmill.annotation.coco.importing import import_marks
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.solve import solve
from handmill.annotation.prepare import create_project
from handmill.annotation.project import Project
from handmill.annotation.publish import publish
from handmill.annotation.settings import Recording
from handmill.storage.schema import to_numpy

VIEW = "view0"


def real_table(folder: Path) -> harness.Rows:
    block = harness.data() / "truth/block"
    lines = map(json.loads, (block / "labels.jsonl").read_text().splitlines())
    labels = {label["frame"]: label for label in lines if label["source"] == f"{VIEW}.mp4"}
    (fx, _, cx), (_, fy, cy), _ = json.loads((block / "cameras.json").read_text())[f"{VIEW}.mp4"]["K"]
    chosen = {}
    for name, color in ("depth", None), ("colour", block / f"media/{VIEW}.mp4"):
        recording = Recording(intrinsics=(fx, fy, cx, cy), unit_mm=1, color=color)
        chosen[name] = create_project(folder / name, [block / "depth" / VIEW], recording).references

    def run(start: str, frames: Iterable[int]) -> dict[str, float]:
        with Project(shutil.copytree(folder / start, folder / "copy")) as project:
            row = _labelled(project, [labels[frame] for frame in frames], labels)
        shutil.rmtree(folder / "copy")
        return row

    regular = [run("depth", range(first, len(labels), 11)) for first in range(0, 11, 2)]
    return {
        "clicks on the references": run("depth", chosen["depth"]),
        "clicks on every 11th: mean of 6": {
            key: np.mean([row[key] for row in regular]) for key in regular[0]
        },
        "clicks on every 11th: worst": max(regular, key=lambda row: row["mean_mm"]),
        "proposed marks alone": run("colour", []),
        "proposed marks and clicks": run("colour", chosen["colour"]),
    }


def _labelled(project: Project, marked: list[dict], labels: dict[int, dict]) -> dict[str, float]:
    if marked:
        (file := project.folder / "marks.json").write_text(json.dumps(_as_coco(marked)))
        import_marks(project, file)
    solution = solve(evidence := Evidence.of(project))
    out = publish(evidence, solution, str(project.folder / "dataset")).out
    samples = pyarrow.dataset.dataset(f"{out}/samples").to_table(["frame_index", "joints_3d"])
    written, kept = (
        1000 * to_numpy(samples, "joints_3d"),
        [labels[at] for at in to_numpy(samples, "frame_index")],
    )
    is_valid = np.array([label["joints3d_valid"] for label in kept]) > 0
    truth = np.where(is_valid[..., None], [label["joints3d_mm"] for label in kept], np.nan)
    errors_mm = np.linalg.norm(written - truth, axis=-1)
    uncorrected = written * (1 + solution.sensor.offset_mm / written[..., 2:])
    return {
        "marked": len(marked),
        "labelled_share": len(kept) / len(labels),
        "mean_mm": float(np.nanmean(errors_mm)),
        "share_within_12_mm": float((np.nanmean(errors_mm, axis=1) < 12).sum() / len(labels)),
        "worst_frame_mm": float(np.nanmean(errors_mm, axis=1).max()),
        "offset_mm": solution.sensor.offset_mm,
        "mean_without_offset_mm": float(np.nanmean(np.linalg.norm(uncorrected - truth, axis=-1))),
    }


def _as_coco(labels: list[dict]) -> dict:
    """The set labels only the joints that show."""
    return {
        "images": [{"id": label["frame"], "file_name": f"{label['frame']:03}.png"} for label in labels],
        "annotations": [
            {
                "image_id": label["frame"],
                "keypoints": (np.array(label["keypoints"]) * [1, 1, 2]).ravel().tolist(),
            }
            for label in labels
        ],
    }
