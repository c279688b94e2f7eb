"""`handmill.HandDataset`: the shards for PyTorch, read a row group at a time."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch.utils import data

from handmill.errors import UsageError
from handmill.hand.affine import compose, moved
from handmill.network.data import views
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.layout import SHARDS
from handmill.storage.ledger import Split
from handmill.storage.schema import PARAMETERS, to_numpy

Location = str | os.PathLike[str]
Columns = dict[str, np.ndarray]

# Samples are shuffled within this many row groups, and a reader holds no more: about 100 MB.
WINDOW_GROUPS = 32
_AS_STORED = ("is_left", "K", "joints_3d", *PARAMETERS)
_TRUST = ("uncertainty_mm", "visibility")
_READ = ("sample_id", "source_id", "image", "crop", "vertices", "joints_2d", *_TRUST, *_AS_STORED)


class Draw(NamedTuple):
    """An index with the seed of its augmentation, so that any process makes the same item from it."""

    row: int
    seed: int


class _Group(NamedTuple):
    folder: str
    shard: str
    shard_bytes: int
    number: int
    rows: int
    checksum: int


class HandDataset(data.Dataset[dict[str, Any]]):
    """The samples of one dataset, or of several one after another. docs/training.md lists an item's keys.

    Args:
        location: a dataset's folder or s3:// address, or a list of those.
        split: "train", "val" or "test"; by default, all samples.
        size_px: the side of each item's picture.
        augment: turn, zoom, shift and recolour each picture at random; its labels move with it.
        mirror_left: show left hands as right ones, as the network sees them.
    """

    def __init__(
        self,
        location: Location | Sequence[Location],
        split: Split | None = None,
        *,
        size_px: int = 192,
        augment: bool = False,
        mirror_left: bool = False,
    ) -> None:
        if split not in (None, *get_args(Split)):
            raise UsageError(f"split must be 'train', 'val', 'test' or None, not {split!r}")
        locations = [location] if isinstance(location, str | os.PathLike) else location
        self.datasets = [Dataset.open(os.fspath(each)).require_whole() for each in locations]
        if len({dataset.info.model.sha256 for dataset in self.datasets}) != 1:
            raise UsageError("give one dataset, or several that were collected with the same hand model")
        self.split, self.size_px, self.augment, self.mirror_left = split, size_px, augment, mirror_left
        self._groups = [group for dataset in self.datasets for group in self._index(dataset.folder)]
        self.checksum = sum(group.checksum for group in self._groups)  # of the rows, however they are filed
        self._starts = np.cumsum([0, *(group.rows for group in self._groups)])
        self._recent: dict[int, Columns] = {}

    @property
    def faces(self) -> np.ndarray:
        """The triangles of a right hand; reverse each for a left one that is not mirrored."""
        return self.datasets[0].faces

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int | Draw) -> dict[str, Any]:
        row, seed = index if isinstance(index, Draw) else (range(len(self))[index], None)
        random = None
        if self.augment:  # torch seeds each loader worker afresh in every epoch
            random = np.random.default_rng(int(torch.randint(2**62, ())) if seed is None else seed)
        stored = self.stored(row)
        view_from_crop = views.view_map(self.size_px, self.mirror_left and stored["is_left"], random)
        rgb = views.cut_view(stored["image"], view_from_crop, self.size_px)
        view_from_frame = compose(view_from_crop, stored["crop"])
        vertices = moved(stored["vertices"], view_from_frame)
        vertices[:, 2] -= vertices[:, 2].mean()
        placed = {
            "vertices": vertices,
            "joints_2d": moved(stored["joints_2d"], view_from_frame),
            "crop": view_from_frame,
        }
        return (
            {"sample_id": stored["sample_id"], "source_id": stored["source_id"]}
            | {"image": torch.from_numpy(views.disturb(rgb, random) if random else rgb).permute(2, 0, 1)}
            | {name: torch.from_numpy(values.astype(np.float32)) for name, values in placed.items()}
            | {name: torch.from_numpy(np.array(stored[name])) for name in _AS_STORED}
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": {}}

    def shuffled(self, seed: int | Sequence[int] | None = None) -> list[int]:
        """An order of all samples in which each row group is read once: a DataLoader's `sampler`."""
        random = np.random.default_rng(seed)
        groups, order = random.permutation(len(self._groups)), []
        for window in np.array_split(groups, len(groups) // WINDOW_GROUPS + 1):
            rows = [row for group in window for row in range(*self._starts[group : group + 2])]
            order += random.permutation(rows).tolist()
        return order

    def plain(self, split: Split) -> "HandDataset":
        """A split of the same datasets, without augmentation."""
        locations = [dataset.folder.uri for dataset in self.datasets]
        return HandDataset(locations, split, size_px=self.size_px, mirror_left=self.mirror_left)

    def spread(self, most: int) -> dict[str, Any]:
        """One batch of items from all over the samples, the same on every call."""
        return data.default_collate([self[Draw(row, row)] for row in evenly_spaced(len(self), most)])

    def stored(self, row: int) -> dict[str, Any]:
        """A sample's columns as they are in its shard."""
        group = int(np.searchsorted(self._starts, row, side="right")) - 1
        return {name: column[row - self._starts[group]] for name, column in self._cached(group).items()}

    def row_groups(self) -> Iterator[Columns]:
        """The stored columns, in order."""
        return map(self._read, self._groups)

    def _cached(self, group: int) -> Columns:
        self._recent[group] = self._recent.pop(group, {}) or self._read(self._groups[group])
        if len(self._recent) > WINDOW_GROUPS:
            del self._recent[next(iter(self._recent))]
        return self._recent[group]

    def _index(self, folder: Folder) -> Iterator[_Group]:
        for entry in folder.entries(SHARDS):
            if entry.extension != "parquet" or entry.base_name.startswith((".", "_")):
                continue
            with _naming_damage(folder, shard := f"{SHARDS}/{entry.base_name}"), folder.open(shard) as file:
                parquet = pq.ParquetFile(file, pre_buffer=False)
                for number in range(parquet.num_row_groups):
                    if rows := self._of_split(parquet, number, ("sample_id", "translation")):
                        yield _Group(folder.uri, shard, file.size(), number, len(rows), _checksum(rows))

    def _read(self, group: _Group) -> Columns:
        folder = Folder.at(group.folder)
        with _naming_damage(folder, group.shard), folder.open(group.shard) as file:
            if file.size() != group.shard_bytes:
                raise OSError("it has been rewritten since the dataset was opened")
            table = self._of_split(pq.ParquetFile(file, pre_buffer=False), group.number, _READ)
        return {name: to_numpy(table, name) for name in _READ}

    def _of_split(self, parquet: pq.ParquetFile, group: int, columns: Sequence[str]) -> pa.Table:
        table = parquet.read_row_group(group, ["split", *columns], use_threads=False)
        return table.filter(pc.equal(table["split"], self.split)) if self.split else table


def _checksum(rows: pa.Table) -> int:
    """It changes with the samples' ids, and with a new fit of them."""
    pairs = zip(to_numpy(rows, "sample_id"), to_numpy(rows, "translation"), strict=True)
    return sum(zlib.crc32(sample_id.encode() + translation.tobytes()) for sample_id, translation in pairs)


@contextmanager
def _naming_damage(folder: Folder, shard: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid, KeyError) as error:
        raise UsageError(f"cannot read {folder.uri}/{shard}: {error}") from None


def training_batches(
    samples: HandDataset, batch_size: int, seed: int, steps: range, share: slice
) -> Iterator[list[Draw]]:
    """One process's `share` of each step's batch. Epochs follow one another, so that every batch is full."""
    epoch, order = -1, list[int]()
    for step in steps:
        batch = []
        for position in range(step * batch_size, (step + 1) * batch_size)[share]:
            if position // len(samples) != epoch:
                epoch = position // len(samples)
                order = samples.shuffled([seed, epoch])
            batch.append(Draw(order[position % len(samples)], seed << 48 | position))
        yield batch


def evenly_spaced(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(most, count)).astype(int).tolist()
