"""Scoring a network beside the mean mesh, on a dataset's split or on a public benchmark."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np

from handmill.devices import torch_device
from handmill.errors import PermanentError, UsageError
from handmill.hand.camera import default_intrinsics
from handmill.media.photos import read_photo
from handmill.network.checkpoint import Checkpoint, source_hashes
from handmill.network.data.samples import HandDataset
from handmill.network.evaluation import ground_truth
from handmill.network.evaluation.fitting_baseline import FittedHand, fitted_hands
from handmill.network.evaluation.metrics import Space, Tally, Truth, measure
from handmill.network.lifting import to_camera
from handmill.network.model.network import Crops, MeshNetwork
from handmill.network.settings import Evaluating
from handmill.stages import crops
from handmill.storage.ledger import Split

NETWORK, MEAN_MESH, FITTING = "network", "mean mesh", "fitting"
ALL, DETECTED, FILTERED = "all", "detected", "filtered"


@dataclass
class Evaluation:
    """`tallies` are by subset of the hands, then by method, and `hands` counts each subset.

    `unfinished` is a sentence that says so, if the training was.
    """

    split: str
    tallies: dict[str, dict[str, Tally]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(Tally))
    )
    hands: Counter[str] = field(default_factory=Counter)
    seen_in_training: int = 0
    sides_assumed: int = 0
    unfinished: str = ""

    def as_json(self) -> dict[str, Any]:
        figures = {
            subset: {method: tally.figures() for method, tally in methods.items()}
            for subset, methods in self.tallies.items()
        }
        everything = figures.pop(ALL)
        return {
            "split": self.split,
            "is_finished": not self.unfinished,
            "hands": self.hands[ALL],
            "seen_in_training": self.seen_in_training,
            "sides_assumed": self.sides_assumed,
            **everything[NETWORK],
            "mean_mesh_error_px": everything[MEAN_MESH].get("mesh_error_px"),
            "mean_mesh": everything[MEAN_MESH],
            **{subset: {"hands": self.hands[subset], **methods} for subset, methods in figures.items()},
        }


def evaluate(run: Path, labels: str, settings: Evaluating) -> Evaluation:
    """`labels` is a dataset, a COCO keypoint file, or a folder in FreiHAND's layout."""
    checkpoint = Checkpoint.load(run, settings.model, settings.weights, warn=False)
    network, path = checkpoint.network.to(torch_device(settings.device)), Path(labels).expanduser()
    if path.is_file():
        result = _on_photos(network, ground_truth.read_coco(path, settings.images), path.name, settings)
    elif splits := ground_truth.freihand_splits(path):
        split = settings.split or splits[0]
        if split not in splits:
            raise UsageError(f"{path} has labels for {' and '.join(splits)}, not for {split!r}")
        photos = ground_truth.read_freihand(path, split, network.model.joint_regressor)
        result = _on_photos(network, photos, split, settings)
    else:
        result = _on_dataset(checkpoint, labels, cast(Split | None, settings.split))
    if not result.hands[ALL]:
        raise UsageError(f"{labels} has no labelled hand with a picture to score in {result.split!r}")
    result.unfinished = checkpoint.description.warning
    return result


def _on_dataset(checkpoint: Checkpoint, location: str, wanted: Split | None) -> Evaluation:
    splits: list[Split] = [wanted] if wanted else ["test", "val", "train"]
    for split in splits:
        if samples := HandDataset(location, split):
            break
    network, result = checkpoint.network, Evaluation(split)
    if (theirs := samples.datasets[0].info.model).sha256 != (own := network.model).sha256:
        raise UsageError(
            f"{location} holds meshes of {theirs.name} ({theirs.sha256[:12]}), "
            f"but the network learnt {own.name} ({own.sha256[:12]})"
        )
    for group in samples.row_groups():
        hands = Crops.of(group)
        joints_px = network.model.joint_regressor @ group["vertices"].astype(float)
        px_per_m = joints_px[..., 2].mean(axis=1) / group["joints_3d"][..., 2].mean(axis=1)
        mesh_m = to_camera(group["vertices"], group["K"], px_per_m)
        space = Space(network.model.joint_regressor @ mesh_m, group["K"], px_per_m, group["vertices"])
        _score(result, network, hands, Truth(joints_px[..., :2], space))
        result.seen_in_training += int(np.isin(source_hashes(group["source_id"]), checkpoint.sources).sum())
    return result


def _on_photos(
    network: MeshNetwork, photos: ground_truth.Photos, split: str, settings: Evaluating
) -> Evaluation:
    """The labelled joints place the crop. A side that the labels omit is the detector's, or else right."""
    result = Evaluation(split)
    for path, labelled in photos:
        try:
            photo = read_photo(path)
        except PermanentError as error:
            raise UsageError(f"{path}: {error}") from None
        detects = settings.fitting or any(hand.is_left is None for hand in labelled)
        fitted = fitted_hands(photo, labelled, network.model, settings) if detects else {}
        for number, hand in enumerate(labelled):
            fit = fitted.get(number)
            is_left = bool(fit and fit.is_left) if hand.is_left is None else hand.is_left
            result.sides_assumed += hand.is_left is None and fit is None
            crop = crops.crop_around(hand.labelled_px, photo.bgr)
            K = hand.truth.space.K if hand.truth.space else default_intrinsics(*photo.bgr.shape[1::-1])[None]
            hands = Crops([crops.encode(crops.cut(photo.bgr, crop))], crop[None], np.array([is_left]), K)
            _score(result, network, hands, hand.truth, fit if settings.fitting else None)
    return result


def _score(
    result: Evaluation, network: MeshNetwork, hands: Crops, truth: Truth, fit: FittedHand | None = None
) -> None:
    meshes = {
        NETWORK: network.in_frames(hands),
        MEAN_MESH: network.placed(network.mean_mesh.cpu().numpy(), hands),
    }
    subsets = {ALL: (NETWORK, MEAN_MESH)}
    if fit:
        meshes[FITTING] = fit.mesh_px[None]
        subsets |= dict.fromkeys([DETECTED, FILTERED] if fit.is_kept else [DETECTED], (NETWORK, FITTING))
    measures = {
        method: measure(each, truth, network.model.joint_regressor) for method, each in meshes.items()
    }
    for subset, methods in subsets.items():
        result.hands[subset] += len(hands.crop)
        for method in methods:
            result.tallies[subset][method].add(measures[method])
