"""Where a run begins: with a new network, or at its checkpoint."""

import logging
from pathlib import Path, PurePath

import numpy as np
import torch
from torch import nn

from handmill.detection.builtin.head import HEAD, read_head
from handmill.detection.builtin.weights import LANDMARKS, SHA256
from handmill.errors import UsageError
from handmill.hand.model import HandModel, load_model
from handmill.hand.topology import Faces
from handmill.network.checkpoint import CHECKPOINT, Checkpoint, Description, ModelName, source_hashes
from handmill.network.data.features import MIN_PRESENCE
from handmill.network.data.poses import random_parameters
from handmill.network.data.replay import Replay
from handmill.network.data.samples import HandDataset
from handmill.network.model.decoders import CanonicalDecoder, MeshDecoder, Meshes, canonical_meshes
from handmill.network.model.encoders import LATENT
from handmill.network.model.hierarchy import levels_of
from handmill.network.model.network import MeshNetwork
from handmill.network.model.palm_frame import PalmFrame
from handmill.network.model.timm_network import TimmNetwork
from handmill.network.model.trunk_network import TrunkNetwork, features_in
from handmill.network.settings import VIEWS_A_CROP, Training
from handmill.network.training.loop import own_device
from handmill.network.training.losses import mesh_terms

_SAMPLES_FOR_STATISTICS = 1024
_PRETRAINING_STEPS, _PRETRAINING_BATCH, _PRETRAINING_RATE = 20_000, 32, 2e-3
_PRETRAINING_STEPS_A_LINE = 500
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
        trunk_sha256=SHA256[LANDMARKS] if settings.recipe.head == "trunk" else None,
        datasets=[PurePath(dataset.folder.uri).name for dataset in samples.datasets],
        rows_checksum=samples.checksum,
        samples=len(samples),
        steps=settings.recipe.steps(len(samples)),
    )
    records = (source for dataset in samples.datasets for source in dataset.ledger)
    sources = source_hashes(source.id for source in records if source.split == "train")
    if (run / CHECKPOINT).exists():
        return _resumed(run, wanted, sources, model, settings.weights)
    checkpoint = Checkpoint(wanted, _new_network(model, samples, settings, wanted.steps), sources, {})
    checkpoint.save(run)
    return checkpoint


def _resumed(
    run: Path, wanted: Description, sources: np.ndarray, model: HandModel, weights: Path | None
) -> Checkpoint:
    checkpoint = Checkpoint.load(run, model.path, weights, warn=False)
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
    if state.is_finished:
        checkpoint.save_head(run)
    log.info(
        "This run is finished." if state.is_finished else f"Resuming at step {state.step} of {state.steps}."
    )
    return checkpoint


def _new_network(model: HandModel, samples: HandDataset, settings: Training, steps: int) -> MeshNetwork:
    recipe, levels = settings.recipe, levels_of(model)
    torch.manual_seed(recipe.seed)
    network = (_on_trunk if recipe.head == "trunk" else _on_timm)(model, levels, samples, settings)
    network.mean_mesh.copy_(samples.plain("train").spread(_SAMPLES_FOR_STATISTICS)["vertices"].mean(0))
    if isinstance(network.decoder, CanonicalDecoder):
        log.info("Pretraining the decoder on the hand model's poses.")
        _pretrain(network.decoder.pretrained, network, min(steps, _PRETRAINING_STEPS))
    return network


def _on_timm(model: HandModel, levels: list[Faces], samples: HandDataset, settings: Training) -> MeshNetwork:
    recipe = settings.recipe
    network = TimmNetwork(recipe, model, levels, recipe.pretrained, settings.encoder_weights)
    if isinstance(network.decoder, MeshDecoder):
        network.decoder.normalise_to(network.to_units(samples.spread(_SAMPLES_FOR_STATISTICS)["vertices"]))
    return network.to(own_device(settings))


@torch.no_grad()
def _on_trunk(model: HandModel, levels: list[Faces], samples: HandDataset, settings: Training) -> MeshNetwork:
    """It starts as the built-in detector's 3D stage, with the hand model's skin around its joints."""
    network = TrunkNetwork(settings.recipe, model, levels, settings.weights)
    meshes = _random_hands(model, _SAMPLES_FOR_STATISTICS, np.random.default_rng(0))
    meshes = PalmFrame.of(network.regressor @ meshes).into(meshes)
    network.refiner.usual_pose.copy_((poses := network.regressor @ meshes).mean(0))
    if network.skin and isinstance(network.decoder, MeshDecoder):
        network.skin.fit_to(latent := network.latent(poses), meshes)
        network.decoder.normalise_to(meshes - network.skin.rough(latent))
    groups = list(Replay(network, samples, settings.recipe.steps(len(samples))).first_groups())
    taps = {name: torch.cat([each[name] for each in groups]).float() for name in groups[0]}
    is_seen = taps["presence"][::VIEWS_A_CROP, 0][taps["is_rendered"][::VIEWS_A_CROP] == 0] > MIN_PRESENCE
    if is_seen.float().mean() < 0.5:
        log.warning(
            "The trunk sees no hand in most of the samples, and learns nothing from those. "
            "For pictures that are no colour photos, train a timm model: --encoder resnet18.a1_in1k."
        )
    network.head.start(features_in(taps), read_head(HEAD.read_bytes()))
    return network.to(own_device(settings))


def _random_hands(model: HandModel, count: int, random: np.random.Generator) -> Meshes:
    return canonical_meshes(model, *map(torch.from_numpy, random_parameters(model, count, random)))


def _pretrain(decoder: MeshDecoder, network: MeshNetwork, steps: int) -> None:
    """Train it on the model's poses and shapes, as the second half of an autoencoder with a linear first."""
    device, random = decoder.mean.device, np.random.default_rng(0)
    decoder.normalise_to(_random_hands(network.model, _SAMPLES_FOR_STATISTICS, random))
    encoder = nn.Sequential(
        nn.Flatten(), nn.Linear(decoder.mean.numel(), LATENT), nn.BatchNorm1d(LATENT, affine=False)
    ).to(device)
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.requires_grad_().parameters()], fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _PRETRAINING_RATE * (1 - step / steps)
        hands = _random_hands(network.model, _PRETRAINING_BATCH, random).to(device)
        rebuilt = decoder(encoder((hands - decoder.mean) / decoder.deviation))
        torch.autograd.backward(list(mesh_terms(rebuilt, hands, network.edges).values()))
        optimiser.step()
        optimiser.zero_grad()
        if (step + 1) % _PRETRAINING_STEPS_A_LINE == 0:
            log.info("Pretraining: step %d of %d.", step + 1, steps)
    decoder.requires_grad_(network.recipe.decoder == "spiral-tuned")
