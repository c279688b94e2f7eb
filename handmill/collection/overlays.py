"""Meshes drawn over whole frames, as one video a source."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from handmill.hand.arrays import Picture
from handmill.hand.render import draw_mesh
from handmill.hand.topology import Faces
from handmill.media.encoding import join_pieces, write_piece
from handmill.storage.dataset import OVERLAYS
from handmill.storage.folder import Folder


def with_meshes(
    bgr: Picture, hands: Iterable[tuple[Float[np.ndarray, "778 3"], bool]], faces: Faces
) -> Picture:
    """A copy with each hand's mesh, coloured by its side. Later hands cover earlier ones."""
    picture = bgr.copy()
    for vertices, is_left in hands:
        draw_mesh(picture, vertices, faces, bool(is_left))
    return picture


@dataclass(frozen=True)
class OverlayVideo:
    """Takes its numbered pieces in any order, from any thread."""

    out: Folder
    scratch: Path
    fps: float

    @classmethod
    @contextmanager
    def begin(cls, out: Folder, fps: float) -> Iterator["OverlayVideo"]:
        with out.scratch() as scratch:
            yield cls(out, scratch, fps)

    def add(self, number: int, pictures: Iterable[Picture]) -> None:
        write_piece(self.scratch / f"{number:06d}.h264", pictures, self.fps)

    def save(self, stem: str) -> None:
        join_pieces(whole := self.scratch / "whole.mp4", sorted(self.scratch.glob("*.h264")), self.fps)
        self.out.copy_in(f"{OVERLAYS}/{stem}.mp4", whole)
