"""Where a run begins: with a new network, or at its checkpoint."""

import hashlib
import logging
from pathlib import Path

import numpy as np
import torch

from handmill.errors import UsageError
from handmill.network.checkpoint import CHECKPOINT, Checkpoint, Description, source_hashes
from handmill.network.data.samples import HandDataset, spread_items
from handmill.network.model.decoders import CanonicalDecoder, MeshDecoder
from handmill.network.model.hierarchy import coarsen
from handmill.network.model.network import MeshNetwork
from handmill.network.settings import Training
from handmill.network.training import pretraining

_SAMPLES_FOR_STATISTICS = 1024
log = logging.getLogger(__name__)


def begin(run: Path, samples: HandDataset, settings: Training, device: torch.device) -> Checkpoint:
    """The checkpoint to go on from, which is then also the one in `run`."""
    if not len(samples):
        raise UsageError("there is nothing to train on: the train split has no samples")
    first = samples.datasets[0]
    wanted = Description(
        hand_model=first.info.model,
        recipe=settings.recipe,
        datasets=[dataset.folder.uri for dataset in samples.datasets],
        data_digest=_digest(samples),
        samples=len(samples),
        steps=settings.recipe.steps(len(samples)),
    )
    records = (source for dataset in samples.datasets for source in dataset.ledger)
    sources = source_hashes(source.id for source in records if source.split == "train")
    if (run / CHECKPOINT).exists():
        checkpoint = _resumed(run, wanted, sources)
    else:
        checkpoint = Checkpoint(wanted, _new_network(wanted, samples, settings, device), sources, {})
    if not checkpoint.description.is_finished:
        checkpoint.save(run)
    return checkpoint


def _digest(samples: HandDataset) -> str:
    return hashlib.sha256("".join(each.ledger.shard_hashes for each in samples.datasets).encode()).hexdigest()


def _resumed(run: Path, wanted: Description, sources: np.ndarray) -> Checkpoint:
    checkpoint = Checkpoint.load(run, wanted.hand_model.path)
    state = checkpoint.description
    if state.hand_model.sha256 != wanted.hand_model.sha256:
        raise UsageError(f"{run} holds a network for another hand model; use another --out")
    if others := [f"{name} {was}" for name, was in state.recipe if was != getattr(wanted.recipe, name)]:
        raise UsageError(f"{run} holds a run with {', '.join(others)}; repeat those, or use another --out")
    if state.data_digest != wanted.data_digest:
        if state.is_finished:
            raise UsageError(f"{run} holds a finished network, trained on other samples; use another --out")
        log.warning("The samples have changed. Training goes on with the new ones, on the same schedule.")
        checkpoint.sources = np.union1d(checkpoint.sources, sources)
    now = {name: getattr(wanted, name) for name in ("hand_model", "datasets", "data_digest", "samples")}
    checkpoint.description = state.model_copy(update=now)
    log.info("Resuming at step %d of %d.", state.step, state.steps)
    return checkpoint


def _new_network(
    state: Description, samples: HandDataset, settings: Training, device: torch.device
) -> MeshNetwork:
    recipe, model = state.recipe, samples.datasets[0].model
    torch.manual_seed(recipe.seed)
    levels = coarsen(model.v_template, samples.faces)
    network = MeshNetwork(recipe, model, levels, recipe.pretrained, settings.encoder_weights).to(device)
    plain = HandDataset(state.datasets, "train", size_px=recipe.size_px, mirror_left=True)
    network.mean_mesh.copy_(spread_items(plain, _SAMPLES_FOR_STATISTICS)["vertices"].mean(0))
    if isinstance(network.decoder, MeshDecoder):
        augmented = spread_items(samples, _SAMPLES_FOR_STATISTICS)["vertices"]
        network.decoder.normalise_to(network.to_units(augmented))
    elif isinstance(network.decoder, CanonicalDecoder):
        log.info("Pretraining the decoder on the hand model's poses.")
        pretraining.pretrain(network.decoder.pretrained, model, min(state.steps, pretraining.MOST_STEPS))
    return network
