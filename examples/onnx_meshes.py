"""From a picture to the meshes of its hands with ONNX Runtime, as `handmill.load(RUN)(picture)` does.

    handmill onnx run --out network.onnx    # also writes network.palms.onnx
    pip install onnxruntime opencv-python-headless
    python examples/onnx_meshes.py network.onnx photo.jpg --out meshes.npz

It needs neither handmill nor torch. The arrays are those of `handmill.load` that need no camera.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

VIEW_PX, PALMS_PX = 224, 192
STEADY_JOINTS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]


class HandMeshes:
    def __init__(self, path: Path) -> None:
        self.network = onnxruntime.InferenceSession(path)
        self.palms = onnxruntime.InferenceSession(path.with_suffix(".palms.onnx"))
        self.faces = np.array(json.loads(self.network.get_modelmeta().custom_metadata_map["faces"]))

    def __call__(self, rgb: np.ndarray) -> dict[str, np.ndarray]:
        """One row a hand, from left to right. z is in pixels too, along the line of sight."""
        hands: list[dict[str, np.ndarray]] = []
        for square in self.palm_squares(rgb):
            for _ in range(2):  # each pass frames the hand better
                square = hand_square(self.look(rgb, square)["joints"][:, :2])
            looks = [self.look(rgb, square, turn) for turn in (-0.2, 0.2)]
            hand = {name: np.mean([look[name] for look in looks], axis=0) for name in looks[0]}
            if (
                len({look["left_probability"] > 0.5 for look in looks}) > 1
            ):  # a left and a right mesh do not mix
                hand = max(looks, key=lambda look: abs(look["left_probability"] - 0.5))
            if hand["presence"] > 0.5 and not any(
                is_same(hand["joints"], other["joints"]) for other in hands
            ):
                hands.append(hand)
        hands.sort(key=lambda hand: hand["joints"][:, 0].mean())
        return {
            "is_left": np.array([hand["left_probability"] > 0.5 for hand in hands], bool),
            "vertices": np.reshape([hand["vertices"] for hand in hands], (-1, 778, 3)),
            "joints_2d": np.reshape([hand["joints"][:, :2] for hand in hands], (-1, 21, 2)),
            "faces": self.faces,
        }

    def palm_squares(self, rgb: np.ndarray) -> list[tuple[np.ndarray, float, float]]:
        """The centre, side and angle of a square around each palm's hand, likeliest first."""
        size_px = np.array(rgb.shape[1::-1])
        view, affine = cut(rgb, (size_px - 1) / 2, size_px.max(), 0, PALMS_PX, cv2.BORDER_CONSTANT)
        (points,), (sides,), (scores,) = self.palms.run(None, {"image": view})
        points, sides = points @ affine[:, :2].T + affine[:, 2], sides * affine[0, 0]
        boxes = np.column_stack([points[:, 0] - sides[:, None] / 2, sides, sides])
        squares = []
        for row in cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0.3, 0.3):
            angle = upright(*points[row, 1:])
            squares.append((points[row, 0] - sides[row] / 2 * axes(angle)[1], 2.6 * sides[row], angle))
        return squares

    def look(self, rgb: np.ndarray, square: tuple[np.ndarray, float, float], turn: float = 0) -> dict:
        """The network's outputs for one view, in the picture's pixels."""
        centre, side_px, angle = square
        view, affine = cut(rgb, centre, side_px, angle + turn, VIEW_PX, cv2.BORDER_REPLICATE)
        values = self.network.run(None, {"image": view})
        hand = {
            output.name: value[0] for output, value in zip(self.network.get_outputs(), values, strict=True)
        }
        for name in ("vertices", "joints"):
            across, depth = hand[name][:, :2] @ affine[:, :2].T + affine[:, 2], hand[name][:, 2]
            hand[name] = np.column_stack([across, depth * side_px / VIEW_PX])
        return hand


def hand_square(joints: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The square in which the network wants to see this hand."""
    angle = upright(joints[0], (joints[5] + 2 * joints[9] + joints[13]) / 4)
    turned = joints[STEADY_JOINTS] @ axes(angle).T
    low, high = turned.min(axis=0), turned.max(axis=0)
    return ((low + high) / 2 - [0, 0.1 * (high - low)[1]]) @ axes(angle), 2 * (high - low).max() + 1, angle


def cut(
    rgb: np.ndarray, centre: np.ndarray, side_px: float, angle: float, size_px: int, border: int
) -> tuple[np.ndarray, np.ndarray]:
    """A turned square as a batch of one, and the map from its pixels to the picture's."""
    linear = axes(angle).T * side_px / size_px
    affine = np.column_stack([linear, centre - linear.sum(axis=1) * (size_px - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    view = cv2.warpAffine(rgb, affine, (size_px, size_px), flags=flags, borderMode=border)
    return view.transpose(2, 0, 1)[None].astype(np.float32), affine


def upright(wrist: np.ndarray, knuckle: np.ndarray) -> float:
    return float(np.arctan2(knuckle[0] - wrist[0], wrist[1] - knuckle[1]))


def axes(angle: float) -> np.ndarray:
    """A turned square's right and down, as rows."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def is_same(joints: np.ndarray, other: np.ndarray) -> bool:
    return bool(
        np.linalg.norm((joints - other)[:, :2], axis=1).mean() < 0.27 * np.ptp(other[:, :2], axis=0).max()
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("network", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--out", type=Path, default=Path("meshes.npz"))
    options = parser.parse_args()
    for path in (options.network, options.network.with_suffix(".palms.onnx"), options.picture):
        if not path.is_file():
            parser.error(f"there is no {path}")
    content = np.fromfile(options.picture, np.uint8)
    if not content.size or (bgr := cv2.imdecode(content, cv2.IMREAD_COLOR)) is None:
        parser.error(f"{options.picture} is no picture that OpenCV can read")
    meshes = HandMeshes(options.network)(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
    np.savez(options.out, **meshes)
    print(f"{options.out}: {meshes['is_left'].sum()} left and {(~meshes['is_left']).sum()} right hands")


if __name__ == "__main__":
    main()
