"""Follows points of the scene through a video's frames, with its people masked out."""

import cv2
import numpy as np
from jaxtyping import Float
from scipy.ndimage import maximum_filter1d

from handmill.camera.views import FEATURE, FLOW_WINDOW_PX, Grey, follow, pack, tracked_size
from handmill.media.frame import Frame

Points = Float[np.ndarray, "points 2"]

_VIEW_EVERY_S = 0.095
_STILL_PX_PER_S = 1  # below this, views are twice as far apart
_FAST_PX_PER_S = 100  # above this, the frames between two views are tracked too
_CELL_PX = 32  # one feature to a cell, so that one busy object cannot outvote the room
_MOST_FEATURES = 250
_MIN_GRADIENT = 0.35  # in grey levels a pixel: fainter texture is the codec's, and sticks to the screen
_SEARCH_EVERY_VIEWS = 3
_BLACK_LEVEL = 20


class FeatureTracker:
    """Takes the frames of one stretch of a video, and keeps five to ten views of the scene a second."""

    def __init__(self) -> None:
        self._packed: list[bytes | None] = []
        self._features = np.zeros(0, FEATURE)
        self._grey: Grey | None = None
        self._skipped: tuple[Frame, list[Points], list[Points]] | None = None
        self._view_s = self._tracked_s = self._speed_px_per_s = 0.0
        self._views = self._next_id = 0

    def add(self, frame: Frame, hands: list[Points], bodies: list[Points], may_be_cut: bool = False) -> None:
        """A body is its shoulders, elbows and wrists, left before right, and NaN where unseen."""
        if may_be_cut:  # features are followed across it, since it may be a jolt instead
            self._close()
            self._views = 0
        self._packed.append(None)
        self._skipped = frame, hands, bodies
        every_s = _VIEW_EVERY_S * (2 if self._views > 1 and self._speed_px_per_s < _STILL_PX_PER_S else 1)
        if not self._views or frame.timestamp - self._view_s >= every_s:
            self._view(with_picture=len(self._packed) == 1)
        elif self._speed_px_per_s > _FAST_PX_PER_S:
            self._track(frame)

    def finish(self) -> list[bytes | None]:
        """Each frame's view, if it has one. The first and last hold pictures, which join stretches."""
        self._close()
        if self._packed:
            self._packed[-1] = pack(self._features, self._grey)
        return self._packed

    def _close(self) -> None:
        """A shot's last frame is a view, so that no pose is extrapolated."""
        if self._skipped:
            self._view()

    def _view(self, with_picture: bool = False) -> None:
        assert self._skipped
        (frame, hands, bodies), self._skipped = self._skipped, None
        grey = self._track(frame)
        scale = grey.shape[1] / frame.bgr.shape[1]
        people = _people(grey.shape, [each * scale for each in hands], [each * scale for each in bodies])
        x, y = self._features["xy"].round().astype(int).T
        self._features = self._features[people[y, x] == 0]
        if self._views % _SEARCH_EVERY_VIEWS == 0 or self._speed_px_per_s > _FAST_PX_PER_S:
            found = _find(grey, people | _bars(grey), self._features["xy"])
            room = min(len(found), max(_MOST_FEATURES - len(self._features), 0))
            found = found[np.linspace(0, len(found) - 1, room).astype(int)]
            found["id"] = self._next_id + np.arange(len(found))
            self._features, self._next_id = np.append(self._features, found), self._next_id + len(found)
        self._views, self._view_s = self._views + 1, frame.timestamp
        self._packed[-1] = pack(self._features, grey if with_picture else None)

    def _track(self, frame: Frame) -> Grey:
        grey = _grey(frame)
        if self._grey is not None and frame.timestamp > self._tracked_s:
            self._features, moved_px = follow(self._features, self._grey, grey)
            self._speed_px_per_s = moved_px / (frame.timestamp - self._tracked_s)
        self._grey, self._tracked_s = grey, frame.timestamp
        return grey


def _grey(frame: Frame) -> Grey:
    columns, rows = tracked_size(*frame.bgr.shape[1::-1])
    bgr = frame.bgr
    if bgr.shape[1] > 2 * columns:
        bgr = cv2.resize(bgr, (2 * columns, 2 * rows), interpolation=cv2.INTER_LINEAR)
    halves = bgr.shape[1] == 2 * columns
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    return cv2.resize(grey, (columns, rows), interpolation=cv2.INTER_AREA if halves else cv2.INTER_LINEAR)


def _people(shape: tuple[int, ...], hands: list[Points], bodies: list[Points]) -> Grey:
    """Nonzero on hands with their forearms and what they may hold, and on heads, trunks and arms."""
    mask = np.zeros(shape, np.uint8)

    def limb(start: np.ndarray, end: np.ndarray, width_px: float) -> None:
        if np.isfinite([*start, *end, width_px]).all():
            ends = np.clip([start, end], -1e4, 1e4).astype(int).tolist()
            cv2.line(mask, ends[0], ends[1], 255, int(min(width_px + FLOW_WINDOW_PX, max(shape))))

    for keypoints in hands:
        size_px, centre = np.ptp(keypoints, axis=0).max(), keypoints.mean(0)
        limb(centre, centre, 1.6 * size_px)
        forearm = (keypoints[0] - centre) * size_px / max(np.linalg.norm(keypoints[0] - centre), 1)
        if any((np.linalg.norm(body[4:] - centre, axis=1) < size_px).any() for body in bodies):
            continue
        for length, width in ((1.5, 1.1), (3, 1.6), (5, 2.2)):  # it widens, as its direction is rough
            limb(centre + forearm * length / 2, centre + forearm * length, width * size_px)
    for body in bodies:
        neck, across = body[:2].mean(0), float(np.linalg.norm(body[0] - body[1]))
        down = np.array([0, across])
        limb(neck - 0.8 * down, neck, 0.8 * across)
        limb(neck + 0.4 * down, neck + 4 * down, 1.2 * across)
        for joint in range(4):
            limb(body[joint], body[joint + 2], 0.4 * across)
    return mask


def _bars(grey: Grey) -> Grey:
    """Nonzero on and beside black bars, whose edges stay where they are however the camera moves."""
    rows, columns = (
        maximum_filter1d(grey.max(axis) < _BLACK_LEVEL, FLOW_WINDOW_PX + 4).astype(np.uint8)
        for axis in (1, 0)
    )
    return rows[:, None] | columns


def _find(grey: Grey, masked: Grey, taken: Points) -> np.ndarray:
    """The best place in each free cell: a corner, or else an edge, which fixes one direction."""
    half = cv2.pyrDown(grey.astype(np.float32))
    dx, dy = (cv2.Sobel(half, cv2.CV_32F, *order, scale=1 / 16) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (cv2.blur(product, (7, 7)) for product in (dx * dx, dx * dy, dy * dy))
    mean, apart = (xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy)
    score = np.where((mean + apart > _MIN_GRADIENT**2) & (masked[::2, ::2] == 0), mean - 0.95 * apart, 0)
    cell, margin = _CELL_PX // 2, FLOW_WINDOW_PX // 3
    score[:margin] = score[-margin:] = score[:, :margin] = score[:, -margin:] = 0
    for x, y in (taken / 2).astype(int):
        score[max(y - margin, 0) : y + margin + 1, max(x - margin, 0) : x + margin + 1] = 0
    score = np.pad(score, [(0, -side % cell) for side in score.shape])
    rows = len(score) // cell
    cells = score.reshape(rows, cell, -1, cell).swapaxes(1, 2).reshape(rows, -1, cell * cell)
    is_free = cells.max(-1) > 0
    is_free[tuple((taken[:, ::-1] // _CELL_PX).astype(int).T)] = False
    best = np.column_stack(np.divmod(cells.argmax(-1)[is_free], cell))
    at = tuple((np.argwhere(is_free) * cell + best).T)
    found = np.zeros(len(best), FEATURE)
    found["xy"] = 2 * np.column_stack(at[::-1])
    found["normal"] = np.arctan2(2 * xy[at], xx[at] - yy[at]) / 2
    found["gradients"] = np.sqrt(np.column_stack([mean[at] + apart[at], mean[at] - apart[at]]).clip(0))
    return found
