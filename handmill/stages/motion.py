"""From a source's fitted hands and its frames to sequences: one row for each person in each frame.

A shot is gone through twice. First a few numbers of each hand decide on its people, their shapes, the camera
and the episodes. Then each person's hands are fitted again and smoothed, a window at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from handmill.camera.path import CameraPath, camera_path
from handmill.fitting.fast import FastSolver
from handmill.fitting.hands import HELD, Hands, read_hands
from handmill.hand.camera import project
from handmill.motion import bodies, contact, paths
from handmill.motion.episodes import episodes
from handmill.motion.gaps import ABSENT, SEEN, states
from handmill.motion.observations import (
    LEFT,
    OBSERVATION,
    RIGHT,
    Observations,
    observed,
)
from handmill.motion.people import Person, find_people, length_of, shape_of
from handmill.stages import versions
from handmill.stages.fit import HINTS
from handmill.stages.stage import Declaration
from handmill.storage.ledger import SourceRecord
from handmill.storage.reviews import CORRECTED, PROPAGATED
from handmill.storage.schema import SEQUENCES, to_numpy, to_table, types_of
from handmill.storage.tables import ROW_GROUP, Span

WINDOW_FRAMES = 1024
_MARGIN_S = 2.0  # on each side of a window, which is smoothed with it and thrown away
_PEOPLE_FOR_SCALE = 2
_WRONG_SIDE_CHANCE = 0.02  # of a detector that states none
_REVIEWED = ["sample_id", "valid", "origin", "is_left", "confidence", "joints_3d"]
_OBSERVED = [*_REVIEWED, "frame_index", "track_id", "left_probability", "joints_2d", "betas"]
_REFITTED = list(dict.fromkeys([*_REVIEWED, "keypoints", "K", *HINTS]))
_EACH_HAND = ("joints_3d", "global_orient", "hand_pose", "translation", "uncertainty_mm", "visibility")

# Lays people's corrections over rows of hands, and makes those that they rejected not `valid`.
Reviewed = Callable[[pa.Table], pa.Table]


class FollowPeople(Declaration):
    version = versions.MOTION
    columns = types_of(SEQUENCES)

    @property
    def name(self) -> str:
        return "motion"

    def __call__(
        self, source: SourceRecord, frames: Span, hands: Span, solver: FastSolver, reviewed: Reviewed
    ) -> Iterator[pa.Table]:
        """The rows by shot, person and frame. `frames` and `hands` are those of the source."""
        frame_of_hand = to_numpy(hands.table(["frame_index"]), "frame_index")
        for number, own in frames.runs("shot"):
            indices = to_numpy(own.table(["frame_index"]), "frame_index")
            first, last = np.searchsorted(frame_of_hand, indices[[0, -1]] + [0, 1])
            if first < last:
                yield from Shot(source, number, own, hands[first:last], solver, reviewed).sequences()


@dataclass
class Shot:
    """`frames` and `hands` are the rows of one shot, whose people are found at once."""

    source: SourceRecord
    number: int
    frames: Span
    hands: Span
    solver: FastSolver
    reviewed: Reviewed
    noise: paths.Noise = field(default_factory=paths.Noise)

    def __post_init__(self) -> None:
        table = self.frames.table(["frame_index", "timestamp"])
        self._indices, self._time_s = to_numpy(table, "frame_index"), to_numpy(table, "timestamp")
        self._bodies, self._seen = bodies.follow_bodies(self._body_detections()), self._observe()
        self._seen["body"] = bodies.owners(self._bodies, self._seen, self._time_s[self._seen["frame"]])
        self._people = find_people(self._seen, self._time_s, self._bodies)

    def sequences(self) -> Iterator[pa.Table]:
        for number, person in enumerate(self._people):
            span, betas, episode = person.span, self._shape(person), self._episodes(person)
            own_bodies = [self._bodies[at] for at in sorted(person.bodies)]
            for start in range(span.start, span.stop, WINDOW_FRAMES):
                rows = slice(start, min(start + WINDOW_FRAMES, span.stop))
                columns = self._both_hands(person, betas, rows) | {
                    "frame_index": self._indices[rows],
                    "timestamp": self._time_s[rows],
                    "episode": episode[rows],
                    "arms_2d": bodies.arms_of(own_bodies, self._time_s[rows]),
                    "world_from_camera": self._camera.world_from_camera[rows],
                }
                columns["joints_2d"] = project(columns["joints_3d"], self._lens["K"])
                same = {"source_id": self.source.id, "shot": self.number, "person": number, "betas": betas}
                same |= self._lens | {"camera": self._camera.kind}
                count = rows.stop - rows.start
                yield to_table(SEQUENCES, columns | {name: [value] * count for name, value in same.items()})

    def _body_detections(self) -> Iterator[tuple[float, np.ndarray]]:
        for table in self.frames.tables(["timestamp", "bodies"]):
            table = table.drop_null()
            seen = table["bodies"].combine_chunks()
            joints = to_numpy(pa.table({"bodies": seen.flatten()}), "bodies")
            each = np.split(joints, np.cumsum(seen.value_lengths().to_numpy())[:-1])
            yield from zip(table["timestamp"].to_pylist(), each, strict=False)

    def _observe(self) -> Observations:
        seen, count, start = np.empty(len(self.hands), OBSERVATION), 0, 0
        for stored in self.hands.tables(_OBSERVED):
            table = self.reviewed(stored)
            hands = {name: to_numpy(table, name) for name in _OBSERVED}
            frame = np.searchsorted(self._indices, hands["frame_index"])
            is_usable = hands["valid"] & (self._indices[frame] == hands["frame_index"])
            is_left, stated = hands["is_left"], hands["left_probability"].astype(float)
            assumed = np.where(is_left, 1 - _WRONG_SIDE_CHANCE, _WRONG_SIDE_CHANCE)
            is_corrected = _is_corrected(hands["origin"])
            own = observed(
                hands["joints_3d"],
                hands["joints_2d"],
                row=np.arange(start, start := start + len(stored)),
                frame=frame,
                track=2 * hands["track_id"] + is_left,
                left_probability=np.where(np.isnan(stated), assumed, stated),
                known_side=np.where(is_corrected, np.where(is_left, LEFT, RIGHT), -1),
                confidence=np.where(is_corrected, 1, hands["confidence"].clip(0, 1).mean(axis=1)),
                betas=hands["betas"],
            )[is_usable]
            seen[count : (count := count + len(own))] = own
        return seen[:count]

    @cached_property
    def _lens(self) -> dict:
        """That of most hands: one that a person reviewed before the last detection may have another."""
        first = self.hands[:ROW_GROUP].table(["width", "height", "K", "focal_origin"])
        usual = to_numpy(first, "K")[:, 0, 0].argsort()[len(first) // 2]
        return {name: to_numpy(first, name)[usual] for name in first.column_names}

    @cached_property
    def _camera(self) -> CameraPath:
        most_seen = sorted(self._people, key=lambda person: -np.count_nonzero(person.hands >= 0))
        palms = np.concatenate(
            [self._places(each, "centre") for each in most_seen[:_PEOPLE_FOR_SCALE]], axis=1
        )
        tables = self.frames.tables(["timestamp", "features"])
        views = (view for table in tables for view in zip(*table.to_pydict().values(), strict=True))
        return camera_path(views, self._lens["K"], self._lens["width"], self._lens["height"], palms)

    def _shape(self, person: Person) -> np.ndarray:
        own = self._seen[person.hands[person.hands >= 0]]
        return shape_of(self.solver.model, own, self.source.hand_length_mm)

    def _places(self, person: Person, name: str) -> np.ndarray:
        """A point of each hand in each frame, at the distance that the person's own shape implies."""
        scale = length_of(self.solver.model, self._shape(person)) / self._seen["length_m"][person.hands.T]
        places = self._seen[name][person.hands.T] * scale[..., None].astype(np.float32)
        return np.where(person.hands.T[..., None] >= 0, places, np.nan)

    def _episodes(self, person: Person) -> np.ndarray:
        turn = self._camera.world_from_camera[:, :3, :3]
        wrists = self._places(person, "wrist")
        is_present = np.column_stack([states(own >= 0, self._time_s) != ABSENT for own in person.hands])
        return episodes(wrists @ turn.mT if np.isfinite(turn).all() else wrists, is_present, self._time_s)

    def _both_hands(self, person: Person, betas: np.ndarray, rows: slice) -> dict[str, np.ndarray]:
        ends_s = self._time_s[[rows.start, rows.stop - 1]] + [-_MARGIN_S, _MARGIN_S]
        wide = slice(*np.searchsorted(self._time_s, ends_s))
        time_s, own = self._time_s[wide], person.hands[:, wide]
        columns = {name: np.full((len(time_s), *_shape_of_column(name)), np.nan) for name in _EACH_HAND}
        columns |= {"state": np.zeros(own.T.shape, np.uint8), "sample_id": np.full(own.T.shape, None)}
        stored = self._seen["row"][own[own >= 0]]
        first, last = stored.min(initial=len(self.hands)), stored.max(initial=-1)
        table = self.hands[first : last + 1].table(_REFITTED)
        for side in (LEFT, RIGHT):
            if (is_seen := own[side] >= 0).any():
                hands = self.reviewed(table.take(self._seen["row"][own[side, is_seen]] - first))
                for name, (frames, values) in self._hand(hands, side, betas, is_seen, time_s).items():
                    columns[name][frames, side] = values
        moves, columns["touching"] = contact.slides(
            self.solver.model, columns["joints_3d"], columns["uncertainty_mm"], time_s
        )
        columns["translation"] += moves
        columns["joints_3d"] += moves[:, :, None]
        return {
            name: values[rows.start - wide.start : rows.stop - wide.start] for name, values in columns.items()
        }

    def _hand(
        self, table: pa.Table, side: int, betas: np.ndarray, is_seen: np.ndarray, time_s: np.ndarray
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each column's frames, and its values in them."""
        hands = self._evidence(table, side)
        seen, is_valid = paths.fitted(self.solver, hands, betas)
        if not is_valid.any():
            return {}
        is_seen[is_seen] = is_valid
        path = paths.steadied(seen, paths.is_corrected(hands)[is_valid], is_seen, time_s, self.noise)
        state = states(is_seen, time_s)
        present = path.posed(self.solver.model, betas, side == LEFT)
        present |= {"uncertainty_mm": path.uncertainty_mm, "state": state[state != ABSENT]}
        own = {name: (state == SEEN, to_numpy(table, name)[is_valid]) for name in ("sample_id", "visibility")}
        return own | {name: (state != ABSENT, values) for name, values in present.items()}

    def _evidence(self, table: pa.Table, side: int) -> Hands:
        """What the detector saw or, in its place, the hand as a person corrected it."""
        hands = {name: to_numpy(table, name).copy() for name in ("keypoints", "K", *HINTS)}
        if (rows := _is_corrected(to_numpy(table, "origin"))).any():
            points, K = self.solver.detector.points(to_numpy(table, "joints_3d")[rows]), hands["K"][rows]
            hands["keypoints"][rows], hands["confidence"][rows] = project(points, K), HELD
            hands["depth"][rows] = hands["world"][rows] = np.nan
        hands["K"] = self._lens["K"]
        return read_hands(joints_3d=None, is_left=side == LEFT, image_size=None, **hands)


def _is_corrected(origin: np.ndarray) -> np.ndarray:
    return np.isin(origin, (CORRECTED, PROPAGATED))


def _shape_of_column(name: str) -> tuple[int, ...]:
    return to_numpy(SEQUENCES.empty_table(), name).shape[1:]
