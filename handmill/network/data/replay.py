"""Batches for the default network: views are made as the run goes, and each is drawn many times."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch

from handmill.detection.builtin.landmarks import SIZE_PX
from handmill.network.data.features import MIN_PRESENCE, Views, training_views
from handmill.network.data.labelled import rendered_crop, stored_crop
from handmill.network.data.rendered import WithRendered
from handmill.network.data.samples import HandDataset, training_batches
from handmill.network.model.trunk import run_trunk
from handmill.network.model.trunk_network import TrunkNetwork
from handmill.network.settings import VIEWS_A_CROP
from handmill.threads import in_parallel

_GROUP = 8  # crops that one thread takes at a time
_GROUPS_FOR_STATISTICS = 16
_KEPT_GROUPS = 1000  # about 350 MB
_LEAD_STEPS = 500  # by which the views get ahead early on, so that the first are not drawn too often
log = logging.getLogger(__name__)


class Replay:
    """The batches of the process `rank`. A step's batch follows from its number alone."""

    def __init__(
        self, network: TrunkNetwork, samples: HandDataset, steps: int, rank: int = 0, processes: int = 1
    ) -> None:
        self._network, self._steps, self._rank, self._processes = network, steps, rank, processes
        recipe = network.recipe
        crops = recipe.crops(steps)
        self._groups = math.ceil(crops / _GROUP / processes)
        share = max(recipe.rendered_share, 1 - recipe.epochs * len(samples) / crops)
        self._source = WithRendered(samples, network.model, share, crops)

    def batches(self, start: int) -> Iterator[Views]:
        recipe, size = self._network.recipe, _GROUP * VIEWS_A_CROP
        slots, kept = min(self._groups, _KEPT_GROUPS), Views()
        made = max(self._made_by(start) - slots, 0)
        if start:
            log.info("Making %s views again.", f"{(self._made_by(start) - made) * size:,}")
        with closing(self._made(range(made, self._groups))) as groups:
            for step in range(start, self._steps):
                for number in range(made, made := self._made_by(step)):
                    for name, column in next(groups).items():
                        if name not in kept:
                            kept[name] = column.new_zeros(slots * size, *column.shape[1:])
                        kept[name].unflatten(0, (slots, size))[number % slots] = column
                chances = (kept["presence"][: made * size, 0] > MIN_PRESENCE).numpy() + 1e-9
                random = np.random.default_rng([recipe.seed, step, self._rank])
                rows = random.choice(
                    len(chances), recipe.batch_size // self._processes, p=chances / chances.sum()
                )
                yield {name: column.index_select(0, torch.from_numpy(rows)) for name, column in kept.items()}

    def first_groups(self) -> Iterator[Views]:
        """Enough views for the statistics of their features."""
        return self._made(range(min(self._groups, _GROUPS_FOR_STATISTICS)))

    def _made(self, numbers: range) -> Any:
        """A generator of the views of these groups of crops, which several threads make."""
        source, share = self._source, slice(self._rank, None, self._processes)
        draws = training_batches(
            source.samples, _GROUP * self._processes, self._network.recipe.seed, numbers, share
        )
        return in_parallel(self._views, ((own[0].seed, [*map(source.stored, own)]) for own in draws))

    def _made_by(self, step: int) -> int:
        ahead = step + 1 + min(2 * step, _LEAD_STEPS)
        return min(math.ceil(self._groups * ahead / self._steps), self._groups)

    def _views(self, group: tuple[int, list[dict[str, Any] | None]]) -> Views:
        network, renderer, random = self._network, self._source.renderer, np.random.default_rng([group[0], 2])
        crops = [
            stored_crop(stored, network.model) if stored else rendered_crop(renderer, SIZE_PX, random)
            for stored in group[1]
        ]
        trunk = partial(run_trunk, device=str(network.mean_mesh.device), weights=network.weights)
        return training_views(crops, renderer.patterns, trunk, random)
