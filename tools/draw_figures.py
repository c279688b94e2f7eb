"""Draw the manual's two figures from what `handmill collect` makes of rendered photos.

    python tools/draw_figures.py docs/images

Of the photos with one kept hand, the figures show those with the lowest `uncertainty_mm`.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import matplotlib.pyplot as plt
import numpy as np
import pyarrow.parquet as pq
from matplotlib.patches import Circle
from scipy.spatial.transform import Rotation

import handmill
from handmill.hand.model import load_model
from handmill.hand.render import draw_mesh
from handmill.hand.skeleton import BONES
from handmill.rendering.renderer import Renderer

PHOTOS, SHOWN, SIZE_PX = 48, 8, 400
TILE_PX = 160
FACES = load_model().faces


def upright(joints: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The framing of a hand of either side, with its fingers about upwards."""
    along = joints[9] - joints[0]
    angle = -np.pi / 2 - np.arctan2(along[1], along[0]) + random.normal(0, 0.4)
    turn = np.diag([random.choice([-1, 1]), 1]) @ Rotation.from_euler("z", angle).as_matrix()[:2, :2]
    points = joints @ turn.T
    scale = 0.62 / np.ptp(points, axis=0).max()
    return np.column_stack([scale * turn, 0.5 - scale * (points.min(axis=0) + points.max(axis=0)) / 2])


def collected(folder: Path) -> list[dict]:
    """Kept hands, each with its photo and the detector's spread."""
    random = np.random.default_rng(2)
    renderer, photos = Renderer(load_model(), random, hands=200), folder / "photos"
    photos.mkdir()
    for number in range(PHOTOS):
        cv2.imwrite(str(photos / f"{number}.png"), renderer.render(upright, SIZE_PX, random).bgr)
    handmill.collect(photos, folder / "hands")
    spreads = pq.read_table(folder / "hands/hands", columns=["sample_id", "spread"]).to_pydict()
    rows = pq.read_table(folder / "hands/samples").sort_by("uncertainty_mm").to_pylist()
    return [
        {name: np.array(value) for name, value in row.items()}
        | {"spread": np.array(spreads["spread"][spreads["sample_id"].index(row["sample_id"])])}
        | {"bgr": cv2.imread(str(photos / Path(row["source_uri"]).name))}
        for row in rows
        if sum(other["source_id"] == row["source_id"] for other in rows) == 1
    ]


def with_mesh(hand: dict) -> np.ndarray:
    draw_mesh(picture := hand["bgr"].copy(), hand["vertices"], FACES, hand["is_left"])
    return picture


def turned(hand: dict) -> np.ndarray:
    vertices = hand["vertices"] - (hand["vertices"].min(axis=0) + hand["vertices"].max(axis=0)) / 2
    vertices = Rotation.from_euler("y", 70, degrees=True).apply(vertices) + SIZE_PX / 2
    draw_mesh(picture := np.full_like(hand["bgr"], 244), vertices, FACES, hand["is_left"])
    return picture


def draw_results(hands: list[dict], path: Path) -> None:
    sheet = np.hstack([np.vstack([hand["bgr"], with_mesh(hand), turned(hand)]) for hand in hands])
    zoom = TILE_PX / SIZE_PX
    cv2.imwrite(str(path), cv2.resize(sheet, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA))


def draw_method(hand: dict, path: Path) -> None:
    steps = {
        "1. Frames\n5 a second, from each video": hand["bgr"],
        "2. Detect\njoints, their spread and visibility": hand["bgr"],
        "3. Fit\nthe hand model, with a prior": with_mesh(hand),
        f"4. Filter and write\nexpected error {hand['uncertainty_mm']:.1f} mm: kept": turned(hand),
    }
    figure, panels = plt.subplots(1, len(steps), figsize=(12, 3.3), layout="constrained")
    for panel, (title, bgr) in zip(panels, steps.items(), strict=True):
        panel.imshow(bgr[..., ::-1])
        panel.set_title(title, loc="left")
        panel.set_axis_off()
    for panel in panels[:-1]:
        panel.text(1.035, 0.5, "→", transform=panel.transAxes, size=16, ha="center", va="center")
    panels[1].plot(*hand["keypoints"][BONES].T, color="white", linewidth=1)
    for point, spread, visibility in zip(hand["keypoints"], hand["spread"], hand["visibility"], strict=True):
        colour = "#46b9ff" if visibility > 0.5 else "#ff5a46"
        panels[1].add_patch(Circle(point, spread[0], color=colour, alpha=0.75, linewidth=0, zorder=3))
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        kept = collected(Path(scratch))
    draw_results(kept[:SHOWN], Path(sys.argv[1], "results.jpg"))
    draw_method(kept[0], Path(sys.argv[1], "method.jpg"))
