"""The camera's turn, travel and focal length against the truth: on real clips, and on rendered rooms.

A turn's error is the worst over a clip's frames. The real clips served to choose the method and its
thresholds. Of the rooms, only those with seeds under 5 did, and they are left out here.
"""

import csv
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
from motion_rooms import Film
from scipy.spatial.transform import Rotation

from handmill.camera.features import FeatureTracker
from handmill.camera.lens import focal_from_motion
from handmill.camera.path import camera_path

ROOMS = {
    "tripod, a board carried": {"carried": True},
    "pan": {"turn_deg": 8},
    "head, faint room, a board carried": {"turn_deg": 5, "travel_m": 0.02, "carried": True, "contrast": 0.3},
    "walk": {"turn_deg": 10, "travel_m": 0.15},
    "slider": {"travel_m": 0.1},
    "zoom": {"turn_deg": 2, "zoom": 1.4},
}
FIELDS_OF_VIEW_DEG = (50, 65, 80, 100)


def errors(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Both paths are taken from the first frame in which the found one is known."""
    turned, placed = np.isfinite(found[:, 0, 0]), np.isfinite(found[:, 0, 3])
    row = {"turn_known": turned.mean(), "travel_known": placed.mean()}
    if turned.any():
        ours, theirs = (Rotation.from_matrix(each[turned, :3, :3]) for each in (found, truth))
        row["turn_error_deg"] = np.degrees(
            ((ours[0].inv() * ours).inv() * theirs[0].inv() * theirs).magnitude().max()
        )
    if placed.any():
        ours, theirs = (
            (each[placed, :3, 3] - each[placed][0, :3, 3]) @ each[placed][0, :3, :3]
            for each in (found, truth)
        )
        row["travel_mm"] = 1000 * np.linalg.norm(theirs, axis=1).max()
        row["travel_error_mm"] = 1000 * np.linalg.norm(ours - theirs, axis=1).max()
    return {name: float(value) for name, value in row.items()}


def egodex() -> harness.Rows:
    """The poses with the true focal length; then the focal length and the turn without it."""
    folder = harness.data() / "truth/egodex"
    truths, rows = json.loads((folder / "cameras.json").read_text()), {}
    with tempfile.TemporaryDirectory() as name:
        found, given = (_sequences(Path(name), folder / "media", truths, each) for each in (False, True))
    for source, truth in truths.items():
        poses, own = np.array(truth["world_from_camera_m"]), found[source]
        rows[source] = errors(given[source]["world_from_camera"], poses[given[source]["frame_index"]]) | {
            "focal_found": float(own["focal_origin"] == "motion"),
            "focal_error": float(abs(own["K"][0, 0] / truth["K"][0][0] - 1)),
            "turn_error_without_deg": errors(own["world_from_camera"], poses[own["frame_index"]]).get(
                "turn_error_deg", np.nan
            ),
        }
    return rows | {"egodex, median": _each_column(np.median, list(rows.values()))}


def _sequences(scratch: Path, media: Path, truths: dict, is_given: bool) -> dict[str, dict]:
    """Each clip's longest. A second call refits the same detections."""
    with (scratch / "list.csv").open("w", newline="") as file:
        rows = [(media / name, each["K"][0][0] if is_given else "") for name, each in truths.items()]
        csv.writer(file).writerows([("url", "focal_px"), *rows])
    for command in (
        ("collect", scratch / "list.csv", "--motion", "--out", scratch / "dataset"),
        ("export", scratch / "dataset", "--format", "npz", "--out", out := scratch / f"npz{is_given}"),
    ):
        subprocess.run([*harness.HANDMILL, *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    sequences = sorted(
        (dict(np.load(path)) for path in out.rglob("*.npz")), key=lambda each: len(each["state"])
    )
    return {Path(str(each["source_uri"])).name: each for each in sequences}


def rooms() -> harness.Rows:
    """The worst of four lenses; the shares and times are means. Half of the films have a hand at rest."""
    rows = {}
    _room(Film(turn_deg=8, seconds=1))  # compiles
    for name, settings in ROOMS.items():
        films = [Film(seed, fov, **settings) for seed, fov in enumerate(FIELDS_OF_VIEW_DEG, 5)]
        each = [_room(film) for film in films]
        means = {name: value for name, value in _each_column(np.mean, each).items() if "error" not in name}
        rows[name] = _each_column(np.max, each) | means
    return rows


def _room(film: Film) -> dict[str, float]:
    frames, tracker = list(film.frames()), FeatureTracker()
    started = time.process_time()
    for frame in frames:
        tracker.add(frame, [], [])
    views = list(zip(film.timestamps, tracker.finish(), strict=True))
    path = camera_path(views, film.K, *film.size, film.palms(resting=bool(film.seed % 2)))
    row = errors(path.world_from_camera, film.world_from_camera) | {"fixed": float(path.kind == "fixed")}
    row["cpu_ms_a_frame"] = 1000 * (time.process_time() - started) / len(frames)
    started, focal_px = time.process_time(), focal_from_motion(views, *film.size)
    row["focal_search_cpu_s"] = time.process_time() - started
    if focal_px:
        row["focal_error"] = abs(focal_px / (film.K[0, 0] * film.zoom**0.5) - 1)
    return row | {"focal_found": float(bool(focal_px))}


def _each_column(summary: Callable, rows: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(summary([row[name] for row in rows if name in row])) for name in names}


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=["egodex", "rooms"])
    options = parser.parse_args()
    results = {}
    for part in (egodex, rooms):
        if options.only in (None, part.__name__):
            harness.show(part.__doc__, rows := part())
            results |= rows
    harness.finish(options, results)
