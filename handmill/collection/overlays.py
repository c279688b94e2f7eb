"""Meshes drawn over whole frames, as one video a source."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from handmill.hand.arrays import Picture
from handmill.hand.render import draw_mesh
from handmill.hand.topology import Faces
from handmill.media.encoding import join_pieces, write_piece
from handmill.storage.folder import Folder
from handmill.storage.layout import OVERLAYS
from handmill.storage.schema import to_numpy


def with_meshes(bgr: Picture, hands: pa.Table, faces: Faces) -> Picture:
    """A copy with each hand's mesh, coloured by its side. Nearer hands cover the others."""
    picture, meshes, sides = bgr.copy(), to_numpy(hands, "vertices"), to_numpy(hands, "is_left")
    for hand in (-to_numpy(hands, "joints_3d")[:, 0, 2]).argsort():
        draw_mesh(picture, meshes[hand], faces, bool(sides[hand]))
    return picture


def write_overlay(out: Folder, stem: str, pictures: Iterator[Picture], fps: float) -> None:
    if (first := next(pictures, None)) is not None:
        with out.scratch() as scratch:
            write_piece(piece := scratch / "piece.h264", chain([first], pictures), fps)
            join_pieces(whole := scratch / "whole.mp4", [piece], fps)
            out.copy_in(f"{OVERLAYS}/{stem}.mp4", whole)
