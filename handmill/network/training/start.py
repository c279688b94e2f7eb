"""Where a run begins: with a new network, or at its checkpoint."""

import logging
from pathlib import Path, PurePath

import numpy as np
import torch
from torch import nn

from handmill.errors import UsageError
from handmill.hand.model import HandModel, load_model
from handmill.network.checkpoint import CHECKPOINT, Checkpoint, Description, ModelName, source_hashes
from handmill.network.data.rendered import random_parameters
from handmill.network.data.samples import HandDataset
from handmill.network.model.decoders import CanonicalDecoder, MeshDecoder, Meshes, canonical_meshes
from handmill.network.model.encoders import LATENT
from handmill.network.model.hierarchy import coarsen
from handmill.network.model.network import MeshNetwork
from handmill.network.settings import Training
from handmill.network.training.loop import own_device
from handmill.network.training.losses import mesh_terms

_SAMPLES_FOR_STATISTICS = 1024
_PRETRAINING_STEPS, _PRETRAINING_BATCH, _PRETRAINING_RATE = 20_000, 32, 2e-3
log = logging.getLogger(__name__)


def begin(run: Path, samples: HandDataset, settings: Training) -> Checkpoint:
    """The checkpoint to go on from, which is then also the one in `run`, in the present format."""
    if not len(samples):
        raise UsageError("there is nothing to train on: the train split has no samples")
    first = samples.datasets[0]
    first.require_model(model := load_model(settings.model) if settings.model else first.model)
    wanted = Description(
        hand_model=ModelName.model_validate(model),
        recipe=settings.recipe,
        datasets=[PurePath(dataset.folder.uri).name for dataset in samples.datasets],
        rows_checksum=samples.checksum,
        samples=len(samples),
        steps=settings.recipe.steps(len(samples)),
    )
    records = (source for dataset in samples.datasets for source in dataset.ledger)
    sources = source_hashes(source.id for source in records if source.split == "train")
    if (run / CHECKPOINT).exists():
        return _resumed(run, wanted, sources, model)
    checkpoint = Checkpoint(wanted, _new_network(model, samples, settings, wanted.steps), sources, {})
    checkpoint.save(run)
    return checkpoint


def _resumed(run: Path, wanted: Description, sources: np.ndarray, model: HandModel) -> Checkpoint:
    checkpoint = Checkpoint.load(run, model.path, warn=False)
    state = checkpoint.description
    if state.hand_model.sha256 != model.sha256:
        raise UsageError(f"{run} holds a network for another hand model; use another --out")
    if others := [f"{name} {was}" for name, was in state.recipe if was != getattr(wanted.recipe, name)]:
        raise UsageError(f"{run} holds a run with {', '.join(others)}; repeat those, or use another --out")
    is_alike = state.samples == wanted.samples and np.isin(sources, checkpoint.sources).all()
    is_version_1 = state.rows_checksum is None
    if not (is_alike if is_version_1 else state.rows_checksum == wanted.rows_checksum):
        if state.is_finished:
            raise UsageError(f"{run} holds a finished network, trained on other samples; use another --out")
        log.warning("The samples have changed. Training goes on with the new ones, on the same schedule.")
        checkpoint.sources = np.union1d(checkpoint.sources, sources)
    state.datasets, state.rows_checksum, state.samples = wanted.datasets, wanted.rows_checksum, wanted.samples
    if is_version_1 or not state.is_finished:
        checkpoint.save(run)
    log.info("Resuming at step %d of %d.", state.step, state.steps)
    return checkpoint


def _new_network(model: HandModel, samples: HandDataset, settings: Training, steps: int) -> MeshNetwork:
    recipe, levels = settings.recipe, coarsen(model.v_template, model.faces)
    torch.manual_seed(recipe.seed)
    network = MeshNetwork(recipe, model, levels, recipe.pretrained, settings.encoder_weights)
    network.to(own_device(settings))
    network.mean_mesh.copy_(samples.plain("train").spread(_SAMPLES_FOR_STATISTICS)["vertices"].mean(0))
    if isinstance(network.decoder, MeshDecoder):
        network.decoder.normalise_to(network.to_units(samples.spread(_SAMPLES_FOR_STATISTICS)["vertices"]))
    elif isinstance(network.decoder, CanonicalDecoder):
        log.info("Pretraining the decoder on the hand model's poses.")
        _pretrain(network.decoder.pretrained, network, min(steps, _PRETRAINING_STEPS))
    return network


def _pretrain(decoder: MeshDecoder, network: MeshNetwork, steps: int) -> None:
    """Train it on the model's poses and shapes, as the second half of an autoencoder with a linear first."""
    device, random = decoder.mean.device, np.random.default_rng(0)

    def random_hands(count: int) -> Meshes:
        parameters = random_parameters(network.model, count, random)
        return canonical_meshes(network.model, *(torch.from_numpy(each).to(device) for each in parameters))

    decoder.normalise_to(random_hands(_SAMPLES_FOR_STATISTICS))
    encoder = nn.Sequential(
        nn.Flatten(), nn.Linear(decoder.mean.numel(), LATENT), nn.BatchNorm1d(LATENT, affine=False)
    ).to(device)
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.requires_grad_().parameters()], fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _PRETRAINING_RATE * (1 - step / steps)
        hands = random_hands(_PRETRAINING_BATCH)
        rebuilt = decoder(encoder((hands - decoder.mean) / decoder.deviation))
        torch.autograd.backward(list(mesh_terms(rebuilt, hands, network.edges).values()))
        optimiser.step()
        optimiser.zero_grad()
    decoder.requires_grad_(network.recipe.decoder == "spiral-tuned")
