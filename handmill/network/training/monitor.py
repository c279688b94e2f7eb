"""What a run shows of itself: curves and predictions, in its folder and in TensorBoard."""

from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from handmill.collection.contact_sheet import tile_sheet
from handmill.hand.affine import moved
from handmill.hand.arrays import Picture
from handmill.hand.metrics import mpjpe
from handmill.hand.render import draw_mesh
from handmill.media.own_files import marked
from handmill.network.checkpoint import Checkpoint, Description, Point
from handmill.network.data.samples import HandDataset, evenly_spaced
from handmill.network.model.network import Crops
from handmill.network.plots import curves_plot
from handmill.stages import crops

CURVES, PREDICTIONS, TENSORBOARD = "curves.png", "predictions.jpg", "tensorboard"
_POINTS, _CHECKS = 100, 10  # in a run
_LEAST_STEPS_BETWEEN_CHECKS = 100
_STEPS_A_LOSS = 10
_HANDS_CHECKED, _HANDS_SHOWN = 64, 18


def is_check_step(state: Description) -> bool:
    """Whether this step is followed by a validation and by new pictures."""
    return state.is_finished or state.step % max(state.steps // _CHECKS, _LEAST_STEPS_BETWEEN_CHECKS) == 0


class Monitor:
    def __init__(self, run: Path, checkpoint: Checkpoint, samples: HandDataset) -> None:
        self.run, self.network, self.state = run, checkpoint.network, checkpoint.description
        self.recent: list[dict[str, Tensor]] = []
        validation = samples.plain("val")
        self.has_validation = len(validation) > 0
        checked, most = (validation, _HANDS_CHECKED) if validation else (samples.plain("train"), _HANDS_SHOWN)
        self.checked, stored = checked.spread(most), [*map(checked.stored, evenly_spaced(len(checked), most))]
        self.crops = Crops.of(
            {
                name: np.array([each[name] for each in stored], object if name == "image" else None)
                for name in stored[0]
            }
        )

    @cached_property
    def writer(self) -> SummaryWriter:
        return SummaryWriter(str(self.run / TENSORBOARD), purge_step=self.state.step + 1)

    def note(self, losses: dict[str, Tensor]) -> None:
        """Call after each step. Few calls wait for the device."""
        self.recent.append(losses)
        if self.state.is_finished:
            self.state.recent_loss = None
        elif len(self.recent) % _STEPS_A_LOSS == 1:
            self.state.recent_loss = torch.stack([*losses.values()]).sum().item()
        if is_check_step(self.state) or len(self.recent) >= self.state.steps / _POINTS:
            means = {name: torch.stack([each[name] for each in self.recent]).mean().item() for name in losses}
            self.state.history.append(point := Point(step=self.state.step, losses=means))
            self.recent = []
            for name, loss in means.items():
                self.writer.add_scalar(f"loss/{name}", loss, point.step)
            if is_check_step(self.state):
                self._check(point)

    def show(self) -> None:
        """Draw the curves and the predictions of the network as it is."""
        self._draw(self._meshes())

    def _check(self, point: Point) -> None:
        meshes, labels = self._meshes(), self.checked["vertices"].numpy()
        if self.has_validation:
            point.val_error_px = float(mpjpe(meshes, labels).mean())
            point.val_mean_mesh_error_px = float(mpjpe(self.network.mean_mesh.cpu().numpy(), labels).mean())
            self.writer.add_scalar("val/mesh_error_px", point.val_error_px, point.step)
            self.writer.add_scalar("val/mean_mesh_error_px", point.val_mean_mesh_error_px, point.step)
        self.writer.add_image("predictions", self._draw(meshes)[..., ::-1], point.step, dataformats="HWC")
        self.writer.flush()

    def _meshes(self) -> np.ndarray:
        """Of the checked hands, in their views."""
        meshes = self.network.eval().in_frames(self.crops)
        self.network.train()
        return moved(meshes, self.checked["crop"].numpy())

    def _draw(self, meshes: np.ndarray) -> Picture:
        shown = evenly_spaced(len(meshes), _HANDS_SHOWN)
        sheet = tile_sheet([self._overlay(self.checked["image"][row], meshes[row]) for row in shown])
        (self.run / PREDICTIONS).write_bytes(marked(crops.encode(sheet)))
        (self.run / CURVES).write_bytes(curves_plot(self.state.history))
        return sheet

    def _overlay(self, image: Tensor, mesh: np.ndarray) -> Picture:
        zoom = 192 / image.shape[-1]
        bgr = cv2.resize(image.flip(0).permute(1, 2, 0).numpy(), None, fx=zoom, fy=zoom)
        draw_mesh(bgr, (mesh + 0.5) * zoom - 0.5, self.network.model.faces, is_left=False)
        return bgr
