"""How many labelled hands `collect` finds and keeps with its defaults, and how right they are.

    python -m venv peer && peer/bin/pip install mediapipe==0.10.14
    python benchmarks/labels.py --peer-python peer/bin/python

A label counts if 18 of its joints are in view (10 on `block`) and it spans 32 px; a box, if it spans 48 px
each way and is clear of the frame's edge. A hand matches the label whose box it overlaps most, from an IoU
of 0.2, and a label takes one hand. It is right if its side is, and its mean 2D error is under a tenth of
its size; on `egodex` and `leap`, whose 2D is loose, if its PA-MPJPE is under 20 mm. A kept hand that
matches no label is wrong. The yield is the right kept hands over the labels that count in the sampled
frames. `mean` is the mean of the four sets with 3D joints.

Sets that run only when named: `photos` has a few hands from five public sets, beside unlabelled ones that
count as wrong if kept. `blurred`, `shrunken` and `occluded` are damaged copies of a third of Ge's photos.
"""

from pathlib import Path

import cv2
import harness
import numpy as np
from labels_damage import DAMAGES, damaged
from labels_sets import SETS_3D, Columns, Source, compare, counting_labels, load_set, summarise
from labels_stages import detect, fit_and_filter, run_peer

USUAL_SETS = (*SETS_3D, "egohands", "ge", "clips")
PEERS = ("hands", "holistic")


def sources_of(name: str) -> list[Source]:
    return damaged(name, load_set("ge")[::3]) if name in DAMAGES else load_set(name)


def scored_hands(name: str, fps: float = 5, cache: Path | None = None) -> Columns:
    """A set's fitted hands, each compared with its label."""
    sources = sources_of(name)
    detections = detect(sources, fps, cache and cache / f"{name}-{fps:g}.parquet")
    return compare(name, sources, fit_and_filter(detections))


def clips(fps: float) -> dict[str, dict[str, int]]:
    """The first three show one hand in every frame, and the others none."""
    faults, videos = harness.data() / "faults", harness.data() / "videos"
    sources = {name: Source(faults / f"{name}.mp4") for name in ("plain", "blue", "infrared")} | {
        "cars": Source(videos / "no_hands_cars.mp4"),
        "face": Source(
            videos / "dgs_du_wohn_wo.mp4", edit=lambda bgr: cv2.resize(bgr[:170, 310:540], None, fx=3, fy=3)
        ),
    }
    found = {name: fit_and_filter(detect([source], fps)) for name, source in sources.items()}
    return {
        name: {
            "frames": len(sources[name].indices(fps)),
            "found": len(hands["kept"]),
            "kept": int(hands["kept"].sum()),
        }
        for name, hands in found.items()
    }


def table(hands: dict[str, Columns], fps: float) -> dict[str, dict[str, float]]:
    rows = {
        name: summarise(each, len(counting_labels(sources_of(name), fps))) for name, each in hands.items()
    }
    if rows.keys() >= set(SETS_3D):
        shared = set.intersection(*(set(rows[name]) for name in SETS_3D)) - {"labels", "unmatched"}
        rows["mean"] = {
            figure: float(np.mean([rows[name][figure] for name in SETS_3D])) for figure in sorted(shared)
        }
    return rows


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=[*USUAL_SETS, "photos", *DAMAGES], default=USUAL_SETS)
    parser.add_argument("--fps", type=float, default=5)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the detections from run to run")
    parser.add_argument("--peer-python", type=Path, help="a Python with mediapipe==0.10.14")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    names, fps = [name for name in options.sets if name != "clips"], options.fps
    result = {"handmill": table({name: scored_hands(name, fps, options.cache) for name in names}, fps)}
    for peer in PEERS if options.peer_python else ():
        sets = {name: load_set(name) for name in names if name not in DAMAGES}
        found = {name: run_peer(options.peer_python, peer, name, each, fps) for name, each in sets.items()}
        result[f"mediapipe_{peer}"] = table(
            {name: compare(name, sets[name], found[name]) for name in sets}, fps
        )
    if "clips" in options.sets:
        result["clips"] = clips(fps)
    for title, rows in result.items():
        harness.show(title, rows)
    harness.finish(options, result)


if __name__ == "__main__":
    main()
