"""Fit the built-in detector's error model, for handmill/detection/catalogue.py.

    python tools/calibrate_uncertainty.py CACHE

It detects the sets of benchmarks/labels.py that have 3D joints, unless the folder CACHE holds their
detections. It prints the model, and each set's figures under a model that was fitted without that set.
Ge et al.'s photos and their damaged copies are left out together.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

import handmill
from handmill.detection.catalogue import BUILTIN
from handmill.detection.description import ErrorModel
from handmill.filtering.thresholds import judge
from handmill.fitting.api import Fit
from handmill.fitting.uncertainty import WRONG_MM

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
import harness
import labels
from labels_damage import DAMAGES
from labels_sets import SETS_3D, Columns

FPS = 5
LIMITS_MM = (9, 10, 11, 12, 14)
CUES = [name for name in ErrorModel.model_fields if name != "base_mm"]
HINTS = ("confidence", "timestamp", "depth", "world", "spread", "visibility")


def main(cache: Path) -> None:
    sets = {name: with_cues(labels.scored_hands(name, FPS, cache)) for name in (*SETS_3D, "ge", *DAMAGES)}
    held_out = {
        name: rescored(hands, regress([sets[other] for other in sets if scene(other) != scene(name)]))
        for name, hands in sets.items()
    }
    default_mm, model = BUILTIN.thresholds["max_uncertainty_mm"], regress(list(sets.values()))
    harness.show("Each set under a model of the others", figures(held_out, default_mm))
    harness.show("Their mean", {f"{mm} mm": figures(held_out, mm)["mean"] for mm in LIMITS_MM})
    print(repr(model))


def scene(name: str) -> str:
    return "ge" if name in DAMAGES else name


def refit(hands: Columns, model: ErrorModel, **more: np.ndarray) -> Fit:
    return handmill.fit(
        hands["keypoints"],
        hands["detected_left"],
        hands["K"],
        track_id=np.unique(np.c_[hands["source"], hands["track_id"]], axis=0, return_inverse=True)[1],
        detector=BUILTIN.calibration.model_copy(update={"error_model": model}),
        **{name: hands[name] for name in HINTS} | more,
    )


def with_cues(hands: Columns) -> Columns:
    """A model with one exponent of 1 returns that cue."""
    cues = [refit(hands, ErrorModel(**{name: 1})).uncertainty_mm for name in CUES]
    return hands | {"log_cues": np.log(np.column_stack(cues))}


def regress(sets: list[Columns]) -> ErrorModel:
    """Least squares on logarithms, in which every set counts alike.

    Each way of labelling adds an error of its own, so only differences within a set shape the exponents.
    `base_mm` then makes the means agree.
    """
    terms, outcomes = map(np.concatenate, zip(*map(centred, sets), strict=True))
    exponents = nnls(terms, outcomes)[0].round(2)
    ratios = []
    for hands in sets:
        known = hands["counts"] & np.isfinite(hands["error_mm"])
        ratios.append(np.exp(hands["log_cues"][known] @ exponents).mean() / hands["error_mm"][known].mean())
    return ErrorModel(base_mm=round(1 / np.mean(ratios), 2), **dict(zip(CUES, exponents, strict=True)))


def centred(hands: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of the cues and the errors. A hand that is wrong, or is none, has at least WRONG_MM."""
    error_mm = np.where(hands["right"], hands["error_mm"], np.fmax(hands["error_mm"], WRONG_MM))
    judged = (hands["counts"] | ~hands["label"].astype(bool)) & hands["valid"] & np.isfinite(error_mm)
    rows = np.c_[hands["log_cues"], np.log(error_mm)][judged]
    rows = (rows - rows.mean(axis=0)) / np.sqrt(len(rows))
    return rows[:, :-1], rows[:, -1]


def rescored(hands: Columns, model: ErrorModel) -> Columns:
    fitted = refit(hands, model, left_probability=hands["left_probability"])
    return hands | {"uncertainty_mm": fitted.uncertainty_mm}


def figures(sets: dict[str, Columns], limit_mm: float) -> dict[str, dict[str, float]]:
    thresholds = BUILTIN.thresholds | {"max_uncertainty_mm": limit_mm}
    judged = {name: hands | {"kept": ~judge(hands, thresholds).astype(bool)} for name, hands in sets.items()}
    return labels.table(judged, FPS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
