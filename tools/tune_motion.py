"""Choose how strongly sequences are smoothed, for `Noise` in handmill/motion/paths.py.

    python benchmarks/motion.py --only egodex --dataset DATASET
    python tools/tune_motion.py DATASET

It uses `block` and two of the four clips of `egodex`. Smoothing also flattens fast signs, which these sets do
not show, so each value is the least whose errors come within 0.5% of the best.
"""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from handmill.fitting.fast import FastSolver
from handmill.motion.paths import Noise
from handmill.stages.motion import Shot
from handmill.storage.dataset import Dataset
from handmill.storage.schema import to_numpy
from handmill.storage.tables import open_rows

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from labels_sets import Source, load_set
from motion_scores import TUNED_ON, Arrays, accuracy, as_hands, record_at

STEPS_M = (0.001, 0.002, 0.003, 0.005, 0.01, 0.02)
CHOICES = {"across_m": STEPS_M, "turn_m": STEPS_M, "fingers_m": STEPS_M, "distance": (0.03, 0.05, 0.1, 0.2)}
ERRORS = ("acceleration_error_mm", "PA-MPJPE_mm", "camera_space_mm")


def shot_of(dataset: Dataset, clip: Source, stack: ExitStack) -> Shot:
    source = record_at(dataset, clip.path)
    batch = dataset.ledger.batch_of(source.id)
    frames, hands = (
        dict(stack.enter_context(open_rows(dataset.folder, batch.file(kind))).runs("source_id"))[source.id]
        for kind in ("frames", "hands")
    )
    solver = FastSolver(dataset.model, batch.detector.calibration, "cpu")
    return Shot(source, 0, frames, hands, solver, lambda table: table)


def sequences(shot: Shot, noise: Noise) -> list[Arrays]:
    shot.noise = noise
    return [{name: to_numpy(table, name) for name in table.column_names} for table in shot.sequences()]


def main(location: str) -> None:
    sets = {
        "egodex": [clip for clip in load_set("egodex") if clip.path.name in TUNED_ON],
        "block": load_set("block"),
    }
    dataset, noise = Dataset.open(location), Noise(0.005, 0.05, 0.005, 0.005)
    with ExitStack() as stack:
        shots = {name: [shot_of(dataset, clip, stack) for clip in clips] for name, clips in sets.items()}

        def log_error(noise: Noise) -> float:
            hands = {name: as_hands([sequences(shot, noise) for shot in own]) for name, own in shots.items()}
            figures = [accuracy(name, sets[name], own) for name, own in hands.items()]
            return float(np.log([[each[name] for name in ERRORS] for each in figures]).mean())

        for name, values in CHOICES.items():
            errors = np.array([log_error(replace(noise, **{name: value})) for value in values])
            print(name, dict(zip(values, np.exp(errors - errors.min()).round(3).tolist(), strict=True)))
            noise = replace(noise, **{name: values[np.argmax(errors < errors.min() + 0.005)]})
    print(noise)


if __name__ == "__main__":
    main(sys.argv[1])
