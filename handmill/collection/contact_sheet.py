"""One picture of meshes drawn over their hands."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from handmill.hand.affine import moved
from handmill.hand.arrays import Picture
from handmill.hand.render import draw_mesh
from handmill.stages import crops
from handmill.storage.dataset import Dataset
from handmill.storage.layout import CONTACT_SHEET
from handmill.storage.ownership import replace_drawing
from handmill.storage.schema import to_numpy
from handmill.storage.tables import take_rows

_COLUMNS, _ROWS = 6, 4


def write_contact_sheet(dataset: Dataset) -> None:
    """Draw samples from all over the dataset, or delete the sheet if there are none."""
    tiles = [tile for samples in _spread(dataset) for tile in overlays(samples, dataset.faces)]
    replace_drawing(dataset.folder, CONTACT_SHEET, crops.encode(tile_sheet(tiles)) if tiles else None)


def overlays(samples: pa.Table, faces: np.ndarray) -> Iterator[Picture]:
    """Each sample's crop with its mesh."""
    columns = (to_numpy(samples, name) for name in ("image", "vertices", "crop", "is_left"))
    for jpeg, vertices, crop, is_left in zip(*columns, strict=True):
        draw_mesh(picture := crops.decode(jpeg), moved(vertices, crop), faces, bool(is_left))
        yield picture


def tile_sheet(tiles: Sequence[Picture]) -> Picture:
    columns = min(len(tiles), _COLUMNS)
    padded = [*tiles, *[np.zeros_like(tiles[0])] * (-len(tiles) % columns)]
    return np.vstack([np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)])


def _spread(dataset: Dataset) -> Iterator[pa.Table]:
    sizes = {
        batch.file("samples"): sum(source.kept for source in batch.sources)
        for batch in dataset.ledger.batches
    }
    total, start = sum(sizes.values()), 0
    picks = np.linspace(0, total - 1, min(total, _COLUMNS * _ROWS)).astype(int)
    for shard, size in sizes.items():
        if rows := [int(pick - start) for pick in picks if start <= pick < start + size]:
            yield from take_rows(dataset.folder, shard, rows, ["image", "vertices", "crop", "is_left"])
        start += size
