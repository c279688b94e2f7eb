"""Procedural pictures: backgrounds, and the nails, creases and blemishes of skin.

A texture multiplies a surface's colour, and 128 leaves it as it is.
"""

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy.spatial.transform import Rotation

from handmill.hand.arrays import Picture
from handmill.hand.hinges import finger_axes, rest_joints
from handmill.hand.model import HandModel
from handmill.hand.render import vertex_normals

TEXTURE_PX = 256
PX_PER_M = 1100
_WRIST_PX = np.array([215, 100])


def random_colour(random: np.random.Generator) -> Float[np.ndarray, "3"]:
    """BGR from 0 to 1. As in a room, most colours are dull and many are warm."""
    tint = random.normal(0, 0.7 * random.random() ** 2, 3) + random.uniform(-0.1, 0.35) * np.array([-1, 0, 1])
    return (random.uniform(0.08, 0.95) * np.exp(tint - tint.max())).clip(0.02, 1)


def clutter(random: np.random.Generator) -> Picture:
    """Overlapping shapes of all sizes (a dead leaves model), with stripes, print and uneven light."""
    palette = [(255 * random_colour(random)).tolist() for _ in range(random.integers(2, 12))]
    bgr = np.full((TEXTURE_PX, TEXTURE_PX, 3), palette[0], np.uint8)
    for size in np.sort(4 / random.uniform(0.015, 0.5, int(120 * random.random() ** 2)))[::-1]:
        centre, colour = random.integers(TEXTURE_PX, size=2), palette[random.integers(len(palette))]
        box = centre.tolist(), (size * random.lognormal(0, 0.7, 2)).tolist(), random.uniform(0, 180)
        if (kind := random.random()) < 0.5:
            cv2.fillConvexPoly(bgr, cv2.boxPoints(box).astype(np.int32), colour, cv2.LINE_AA)
        elif kind < 0.9:
            cv2.ellipse(bgr, box, colour, -1, cv2.LINE_AA)
        else:
            cv2.putText(bgr, str(random.integers(10**6)), box[0], 0, min(size, 60) / 30, colour, 2)
    grain = cv2.resize(random.standard_normal(random.integers(2, [128, 16]), np.float32), bgr.shape[:2])
    light = 1 + 0.25 * random.random() * _noise(random) + 0.25 * random.random() ** 3 * grain
    return cv2.convertScaleAbs(bgr * light[..., None])


def skin_coordinates(model: HandModel) -> Float[np.ndarray, "vertices 3"]:
    """Each vertex's place in the skin's textures, and how far it is on the hand's back, from 0 to 1."""
    base, along = rest_joints(model)[1, 0], finger_axes(model)[0, 0]
    share = model.weights[:, 13:] @ [0.5, 1, 1]
    unrolled = Rotation.from_rotvec(np.outer(-share, along)).apply(model.v_template - base) + base
    back = (0.5 + 1.5 * vertex_normals(unrolled, model.faces)[:, 1]).clip(0, 1)
    return np.c_[_texels(unrolled - rest_joints(model)[0, 0]), back]


def skin(model: HandModel, random: np.random.Generator) -> UInt8[np.ndarray, "2 side side 3"]:
    """The textures of the palm and of the back of one person's hand."""
    joints = _texels(rest_joints(model)[:, 0] - rest_joints(model)[0, 0])
    palm, back = sides = np.full((2, TEXTURE_PX, TEXTURE_PX, 3), 128, np.uint8)
    crease, vein = (
        128 - random.uniform(8, 50) * np.array([1.1, 1.1, 0.8]),
        128 - random.uniform(0, [8, 14, 20]),
    )
    nail = random.uniform(130, 175) * np.array([1.08, 0.98, 0.97])
    if random.random() < 0.12:
        nail = 255 * random_colour(random)
    for number, (knuckle, middle, end, tip) in enumerate(joints[1:].reshape(5, 4, 2)):
        along = (tip - end) / np.linalg.norm(tip - end)
        across = 11 * along[::-1] * [1, -1]
        _curve(back, [knuckle, (knuckle + joints[0]) / 2, joints[0]], vein, 3, 4, random)
        for place in (middle, middle + 2 * along, end, *[(knuckle + middle) / 2] * (number > 0)):
            _curve(palm, [place - across, place, place + across], crease, 1, 1, random)
        for place in np.repeat([middle, middle, end], 2, axis=0) + random.normal(0, 3, (6, 1)) * along:
            _curve(
                back, [place - 0.6 * across, place, place + 0.6 * across], (crease + 128) / 2, 1, 1, random
            )
        box = (
            (tip - 7 * along).tolist(),
            (16, 13 if number == 0 else 10.5),
            np.degrees(np.arctan2(*along[::-1])),
        )
        cv2.ellipse(back, box, nail.tolist(), -1, cv2.LINE_AA)
        cv2.ellipse(back, box, crease.tolist(), 1, cv2.LINE_AA)
        if number and random.random() < 0.05:
            ring, metal = 0.35 * knuckle + 0.65 * middle, random.uniform(40, 255, 1).repeat(3)
            for side in sides:
                _curve(side, [ring - across, ring, ring + across], metal, 4, 0, random)
    for line in (
        [(-76, 38), (-40, 2), (-4, 2)],
        [(-78, 36), (-62, 5), (-48, -30)],
        [(-92, 16), (-68, -5), (-62, -42)],
    ):
        _curve(palm, np.add(line, _WRIST_PX), crease, 1, 3, random)
    _curve(palm, np.add([(4, 30), (2, 0), (4, -30)], _WRIST_PX), crease, 1, 2, random)
    for side in sides:
        blotches = random.uniform(0.01, 0.07) * _noise(random)[..., None] * np.array([1.1, 1.1, 0.7])
        side[:] = cv2.convertScaleAbs(cv2.GaussianBlur(side, (0, 0), 0.7) * (1 + blotches))
    return sides


def _texels(from_wrist: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 2"]:
    return from_wrist[:, ::2] * PX_PER_M + _WRIST_PX


def _curve(
    bgr: Picture,
    through: object,
    colour: np.ndarray,
    width_px: int,
    jitter_px: float,
    random: np.random.Generator,
) -> None:
    """A parabola through three points."""
    points = np.asarray(through) + random.normal(0, jitter_px, (3, 2))
    curve = np.vander(np.linspace(-1, 1, 9), 3) @ np.polyfit([-1, 0, 1], points, 2)
    cv2.polylines(bgr, [(16 * curve).astype(np.int32)], False, colour.tolist(), width_px, cv2.LINE_AA, 4)


def _noise(random: np.random.Generator) -> Float[np.ndarray, "side side"]:
    """Detail at every scale, with a standard deviation of about one."""
    noise: np.ndarray = random.standard_normal((4, 4), np.float32)
    while len(noise) < TEXTURE_PX // 2:
        noise = cv2.pyrUp(noise) + 0.5 * random.standard_normal((2 * len(noise),) * 2, np.float32)
    return cv2.pyrUp(noise)
