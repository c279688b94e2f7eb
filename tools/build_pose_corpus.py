"""Build handmill/hand/assets/pose_corpus.npz, the poses that the prior is learnt from.

    python tools/build_pose_corpus.py DATA/joints3d

The corpus holds hinge angles, from sources that `source` tells apart:
- `quest`: 110 headset-tracked poses, most of them fingerspelling (Stewart Smith's handy.js, MIT).
- `nyu0` and `nyu1`: poses of the NYU hand dataset's two people (Tompson et al. 2014, CC BY 4.0).
- `drawn`: poses drawn from the ranges and couplings of the finger joints, for what those three never do.

Beside them, `grasps` holds the angles of hands that were closed on simple objects.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from handmill.detection.catalogue import CALIBRATIONS
from handmill.fitting.compiled import make_solver
from handmill.fitting.framing import frame
from handmill.fitting.hands import cleaned, read_hands
from handmill.fitting.hypotheses import find_hypotheses
from handmill.hand.grasps import random_grasps
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import HandModel, load_model
from handmill.hand.prior import CORPUS

NYU_POSES = 500  # of each person
QUEST_COPIES = 5
DRAWN_POSES = 500
GRASPS = 1000


def main(folder: Path) -> None:
    np.savez_compressed(CORPUS, **build(load_model(), folder))


def build(model: HandModel, folder: Path) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    quest, nyu = np.load(folder / "quest_poses.npz"), np.load(folder / "nyu.npz")
    loose = drawn_poses(2000, random) + random.normal(0, 0.15, (2000, 30))
    unlearnt = replace(model, poses=pose_from_angles(finger_axes(model), loose))
    parts = {"quest": np.repeat(angles_of(unlearnt, quest["joints_mm"]), QUEST_COPIES, axis=0)}
    for person in (0, 1):
        angles = angles_of(unlearnt, nyu["joints_mm"][nyu["subject"] == person][::2])
        parts[f"nyu{person}"] = angles[spread_out(angles, NYU_POSES)]
    parts["drawn"] = drawn_poses(DRAWN_POSES, random)
    angles = np.concatenate(list(parts.values())).astype(np.float16)
    grasps = random_grasps(model, angles.astype(float), GRASPS, random)
    return {
        "angles": angles,
        "grasps": np.array([grasp.angles for grasp in grasps], np.float16),
        "source": np.repeat(list(parts), [len(part) for part in parts.values()]),
    }


def angles_of(model: HandModel, joints_mm: np.ndarray) -> np.ndarray:
    """The angles of right hands, fitted in 3D."""
    absent = dict.fromkeys(("confidence", "track_id", "timestamp", "depth", "world"))
    hands = cleaned(read_hands(None, joints_mm / 1000, False, None, None, **absent))
    _, targets = frame(hands, CALIBRATIONS[None])
    targets["weights"] = targets["depth_weights"] = 1 / 0.002**2
    hypotheses = find_hypotheses(
        make_solver(model, CALIBRATIONS[None], "cpu"), targets, True, np.zeros(len(hands), bool)
    )
    return hypotheses.best(1).solutions["angles"][:, 0]


def spread_out(angles: np.ndarray, count: int) -> list[int]:
    """Farthest-point sampling, so that a pose which was held for long counts once."""
    chosen, distance = [0], np.full(len(angles), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, np.square(angles - angles[chosen[-1]]).sum(axis=1))
        chosen.append(int(distance.argmax()))
    return chosen


def drawn_poses(count: int, random: np.random.Generator) -> np.ndarray:
    """Neighbouring fingers bend alike, end joints follow middle joints, and bent fingers cannot spread."""
    together = 0.75 ** np.abs(np.subtract.outer(range(4), range(4)))
    bend, knuckle, middle = random.multivariate_normal(np.zeros(4), together, (3, count))
    knuckle = 1 / (1 + np.exp(0.5 - 1.3 * bend - 0.9 * knuckle))
    middle = 1 / (1 + np.exp(0.5 - 1.8 * bend - 1.0 * middle))
    spread = random.normal(0.2, 0.6, (count, 1)) * [0.2, 0.03, -0.1, -0.3] + random.normal(
        0, 0.07, (count, 4)
    )
    angles = random.normal(0, [0.05, 0.02, 0.06, 0.04, 0.03, 0.12], (count, 5, 6))
    angles[:, 1:, 0] += 1.85 * knuckle - 0.35
    angles[:, 1:, 1] += spread * (1 - knuckle)
    angles[:, 1:, 3] += 1.9 * middle - 0.05
    angles[:, 1:, 5] += 1.15 * middle - 0.03
    across, curl = random.uniform(0, 1, (2, count))
    angles[:, 0] += random.normal(0, [0.1, 0.22, 0.1, 0.15, 0.1, 0.25], (count, 6))
    angles[:, 0, 0] += 0.8 * across - 0.25
    angles[:, 0, 3] += 0.4 * across + 0.5 * curl - 0.15
    angles[:, 0, 5] += 0.9 * curl - 0.2
    return angles.reshape(count, 30)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
