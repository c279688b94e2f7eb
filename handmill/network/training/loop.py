"""The training loop of one process, on any device."""

import os
from collections.abc import Generator, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from handmill.devices import torch_device
from handmill.network.checkpoint import Checkpoint
from handmill.network.data.rendered import WithRendered
from handmill.network.data.replay import Replay
from handmill.network.data.samples import HandDataset, training_batches
from handmill.network.model.network import MeshNetwork
from handmill.network.model.timm_network import TimmNetwork
from handmill.network.model.trunk_network import TrunkNetwork
from handmill.network.settings import Training
from handmill.network.training.losses import TimmLosses
from handmill.network.training.trunk_losses import TrunkLosses
from handmill.threads import CORES

_TUNING_FROM = 0.5  # of the run: until then, spiral-tuned is spiral-fixed
_HEAD_PACE = 0.03  # of the learning rate, since the 3D stage starts out trained


def own_device(settings: Training) -> torch.device:
    return torch_device(settings.device, int(os.environ.get("LOCAL_RANK", 0)))


def training_samples(datasets: Sequence[str], size_px: int) -> HandDataset:
    return HandDataset(datasets, "train", size_px=size_px, augment=True, mirror_left=True)


def take_steps(
    checkpoint: Checkpoint, samples: HandDataset, settings: Training
) -> Generator[dict[str, Tensor], None, None]:
    """Yield each remaining step's losses. At that moment the checkpoint is whole, and may be saved."""
    state, device = checkpoint.description, own_device(settings)
    if state.is_finished:
        return
    network = checkpoint.network.to(device).train()
    losses, batches = _lessons(checkpoint, samples, settings)
    forward = _shared(losses, device) if settings.processes > 1 else losses
    optimiser = _optimiser(network, checkpoint.optimiser)
    precision = low_precision(device)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == torch.float16)
    if state.scaler:
        scaler.load_state_dict(state.scaler)
    for batch in batches:
        torch.manual_seed(hash((state.recipe.seed, state.step, _rank())))
        progress = state.step / state.steps
        for group in optimiser.param_groups:
            group["lr"] = state.recipe.rate(progress) * group["pace"] * (progress >= group["start"])
        with torch.autocast(device.type, precision, enabled=precision is not None):
            terms = forward(
                {
                    name: each.to(device, non_blocking=True)
                    for name, each in batch.items()
                    if torch.is_tensor(each)
                }
            )
        scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        state.step += 1
        checkpoint.optimiser = optimiser.state_dict()["state"]
        if scaler.is_enabled():
            state.scaler = scaler.state_dict()
        yield {name: term.detach() for name, term in terms.items()}


def low_precision(device: torch.device) -> torch.dtype | None:
    """The type for mixed precision, where the hardware makes it pay."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def _shared(network: nn.Module, device: torch.device) -> nn.Module:
    if device.type == "cuda":  # a GPU's share of the batch is too small for statistics of its own
        from timm.layers import convert_sync_batchnorm  # torch's own would drop timm's fused activations

        convert_sync_batchnorm(network)
    return DistributedDataParallel(network)


def _optimiser(network: MeshNetwork, saved: dict[int, dict[str, Tensor]]) -> torch.optim.Optimizer:
    """Without weight decay, as in the paper's preset, AdamW is Adam."""
    groups: dict[tuple[float, float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decay = (
            network.recipe.weight_decay
            if name.startswith(("encoder.", "refiner.")) and parameter.ndim > 1
            else 0
        )
        start = _TUNING_FROM if name.startswith("decoder.pretrained.") else 0
        groups.setdefault((decay, start, _HEAD_PACE if name.startswith("head.") else 1), []).append(parameter)
    optimiser = torch.optim.AdamW(
        [
            {"params": each, "weight_decay": decay, "start": start, "pace": pace}
            for (decay, start, pace), each in groups.items()
        ],
        fused=True,
    )
    optimiser.load_state_dict(optimiser.state_dict() | {"state": saved})
    # The fused step walks through memory, so moments need their parameter's layout, which files do not keep.
    for weight, state in optimiser.state.items():
        for moment in ("exp_avg", "exp_avg_sq"):
            state[moment] = torch.empty_like(weight).copy_(state[moment])
    return optimiser


def _lessons(
    checkpoint: Checkpoint, samples: HandDataset, settings: Training
) -> tuple[nn.Module, Iterable[dict[str, Tensor]]]:
    """The network's losses, and this process's batches from the checkpoint's step on."""
    network, state = checkpoint.network, checkpoint.description
    if isinstance(network, TrunkNetwork):
        return TrunkLosses(network), Replay(
            network, samples, state.steps, _rank(), settings.processes
        ).batches(state.step)
    assert isinstance(network, TimmNetwork)
    return TimmLosses(network), _loader(checkpoint, samples, settings)


def _rank() -> int:
    return int(os.environ.get("RANK", 0))


def _loader(checkpoint: Checkpoint, samples: HandDataset, settings: Training) -> DataLoader:
    state, on_gpu = checkpoint.description, settings.device != "cpu"
    share = slice(_rank(), None, settings.processes)
    steps = range(state.step, state.steps)
    usual_workers = min(8, CORES // settings.processes) if on_gpu else 0
    rendered, draws = state.recipe.rendered_share, state.steps * state.recipe.batch_size
    return DataLoader(
        WithRendered(samples, checkpoint.network.model, rendered, draws) if rendered else samples,
        batch_sampler=training_batches(samples, state.recipe.batch_size, state.recipe.seed, steps, share),
        num_workers=usual_workers if settings.workers is None else settings.workers,
        pin_memory=on_gpu,
    )
