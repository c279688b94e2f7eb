"""Random scenes: a right hand, what it holds, what else is near, and where the camera stands."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.hand.grasps import RoundedBox, random_grasps
from handmill.hand.hinges import angles_from_pose, finger_axes, pose_from_angles
from handmill.hand.model import HandModel
from handmill.hand.prior import pose_corpus
from handmill.hand.render import Vertices
from handmill.hand.skeleton import BONES
from handmill.hand.skinning import pose_hand
from handmill.rendering.parts import Arms, Part, object_part

_GRASP_SHARE, _FIRST_PERSON_SHARE = 0.45, 0.3
_EMPTY_GRASP_SHARE, _SECOND_HAND_SHARE, _STRAY_OBJECT_SHARE = 0.25, 0.2, 0.2
_CLASPED_SHARE = 0.3  # of second hands
_POSE_NOISE = np.tile([0.09, 0.04, 0.03, 0.09, 0.02, 0.09], 5)  # radians
_HAND_BALL_M = 0.009


@dataclass(frozen=True, eq=False)
class Scene:
    """Metres along the camera's axes, about the mean of the hand's joints, at which the camera is aimed.

    The first part is the hand. `balls` are centres and radii that roughly fill the hands and their objects.
    """

    parts: list[Part]
    balls: Float[np.ndarray, "balls 4"]
    vertices: Vertices
    joints: Float[np.ndarray, "21 3"]
    distance_m: float


class Scenes:
    """Draws scenes from a stock of `hands` hands, which are posed once."""

    def __init__(self, model: HandModel, hands: int, random: np.random.Generator) -> None:
        corpus = angles_from_pose(finger_axes(model), pose_corpus(model).astype(float))
        grasps = random_grasps(model, corpus, int(_GRASP_SHARE * hands), random)
        angles = np.array(
            [*(grasp.angles for grasp in grasps), *_varied(corpus, hands - len(grasps), random)]
        )
        betas, zeros = random.normal(0, 1.1, (hands, 10)), np.zeros((hands, 3))
        betas[:, 0] *= 0.3  # This is mostly size, which a picture does not show and a grasp must keep.
        self._hands = pose_hand(model, zeros, pose_from_angles(finger_axes(model), angles), betas, zeros)
        self._held = [grasp.held for grasp in grasps]
        self._arms = Arms(model)

    def draw(self, random: np.random.Generator) -> Scene:
        number, tone = int(random.integers(len(self._hands.joints))), random.beta(2, 1.3)
        camera_from_hand, distance_m = _viewpoint(random)
        parts, balls = self._placed(number, tone, camera_from_hand, np.zeros(3), random)
        if random.random() < _SECOND_HAND_SHARE:
            other = int(random.integers(len(self._hands.joints)))
            more = self._placed(other, tone, *_second_hand(camera_from_hand, random), random)
            parts, balls = parts + more[0], np.concatenate([balls, more[1]])
        if random.random() < _STRAY_OBJECT_SHARE:
            axes, half_sides = Rotation.random(rng=random).as_matrix(), 0.08 * random.random(3) ** 3
            place = (
                _nearby(random) if random.random() < 0.6 else random.normal([0, 0, -0.09], [0.04, 0.04, 0.01])
            )
            stray = RoundedBox(place, axes, half_sides, random.uniform(0.003, 0.025))
            parts.append(object_part(stray, random))
        centre = self._hands.joints[number].mean(axis=0)
        vertices, joints = ((points[number] - centre) @ camera_from_hand.T for points in self._hands)
        return Scene(parts, balls, vertices, joints, distance_m)

    def _placed(
        self, number: int, tone: float, matrix: np.ndarray, centre: np.ndarray, random: np.random.Generator
    ) -> tuple[list[Part], np.ndarray]:
        joints = self._hands.joints[number]
        parts = self._arms.dress(self._hands.vertices[number], tone, random)
        balls = np.full((len(joints) + len(BONES), 4), _HAND_BALL_M)
        balls[:, :3] = np.concatenate([joints, joints[BONES].mean(axis=1)])
        if number < len(self._held) and random.random() > _EMPTY_GRASP_SHARE:
            held = self._held[number]
            parts.append(object_part(held, random))
            balls = np.vstack([balls, [*held.centre, held.radius + held.half_sides.min()]])
        shift = centre - matrix @ joints.mean(axis=0)
        balls[:, :3] = balls[:, :3] @ matrix.T + shift
        return [part.moved(matrix, shift) for part in parts], balls


def _varied(corpus: np.ndarray, count: int, random: np.random.Generator) -> Float[np.ndarray, "count 30"]:
    """Poses moved towards another, with a little noise, and now and then with a finger of a third."""
    first, second, third = random.choice(corpus, (3, count))
    angles = first + (second - first) * 0.5 * random.random((count, 1)) ** 2
    swapped = (random.random((count, 5)) < [0.3, 0.08, 0.03, 0.03, 0.08]).repeat(6, axis=1)
    return np.where(swapped, third, angles) + random.normal(0, _POSE_NOISE, angles.shape) * random.random(
        (count, 1)
    )


def _viewpoint(random: np.random.Generator) -> tuple[Float[np.ndarray, "3 3"], float]:
    """People see their own hands from nearby, over wrist and thumb. Others see them from all round."""
    is_own = random.random() < _FIRST_PERSON_SHARE
    to_camera = (
        random.normal([0.55, 0.35, 0.55], [0.3, 0.6, 0.45]) if is_own else random.normal(0, [0.75, 1.1, 1])
    )
    forward = -to_camera / np.linalg.norm(to_camera)
    if forward[0] < -0.9:  # The elbow is in the way.
        return _viewpoint(random)
    right = np.cross(forward, random.normal(size=3))
    right /= np.linalg.norm(right)
    distance_m = random.uniform(0.28, 0.6) if is_own else 1 / random.uniform(0.4, 2.8)
    return np.array([right, np.cross(forward, right), forward]), distance_m


def _second_hand(camera_from_hand: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The turn and the place of the person's left hand nearby, or of any hand that clasps this one."""
    if random.random() > _CLASPED_SHARE:
        turn = Rotation.from_rotvec(random.normal(0, 0.9, 3)).as_matrix()
        return np.diag([-1, 1, 1]) @ turn @ camera_from_hand, _nearby(random)
    palm_to_palm = np.diag([1, -1, random.choice([-1, 1])])
    turn = Rotation.from_rotvec(random.normal(0, [0.2, 1.6, 0.2])).as_matrix()
    return camera_from_hand @ turn @ palm_to_palm, camera_from_hand @ random.normal([0, -0.02, 0], 0.012)


def _nearby(random: np.random.Generator) -> Float[np.ndarray, "3"]:
    """A place beside the hand, more often behind it than in front."""
    direction = random.normal([0, 0, 0.2], [1, 1, 0.8])
    return direction / np.linalg.norm(direction) * random.uniform(0.08, 0.15)
