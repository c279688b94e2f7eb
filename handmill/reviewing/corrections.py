"""People's edits of a track's hands, and how they add up.

Each hand gets its own edit and all that spreads to it from the others, so their order does not matter.
"""

from collections.abc import Mapping

import pyarrow as pa

from handmill.errors import UsageError
from handmill.hand.model import HandModel
from handmill.reviewing.refitting import Wish, moved_joints, refit
from handmill.reviewing.spreading import View, spread
from handmill.storage.reviews import Correction, Earlier, Edit, Pins, Review
from handmill.storage.schema import to_numpy

# A correction spreads no further than either of these, each way.
REACH_S = 1.0
REACH_FRAMES = 15


def correct(model: HandModel, track: pa.Table, row: int, edit: Edit, review: Review) -> Review:
    """The review after `edit` has replaced that of one hand. An empty one takes its correction back.

    `track` holds uncorrected rows in time order, up to twice REACH_FRAMES each way. A corrected hand counts
    as accepted. A neighbour that a person has accepted without correcting it stays as it is.
    """
    ids = track["sample_id"].to_pylist()
    edits = {at: review.edit_of(name) for at, name in enumerate(ids) if review.edit_of(name)}
    if not (edit or row in edits):
        return review
    spreader, earlier = _Spreader(track), _earlier(review, ids[row])
    touched = {row, *spreader.offers(row, edits.get(row, Edit())), *spreader.offers(row, edit)}
    edits = {at: each for at, each in (edits | {row: edit}).items() if each}
    revised = review.with_verdicts({ids[row]: "accept" if edit.corrects else earlier.verdict})
    moving = [at for at in sorted(touched) if at in edits or revised.verdicts.get(ids[at]) != "accept"]
    columns = refit(model, track, spreader.wishes(edits, moving))
    if edit.corrects and row not in columns:
        raise UsageError("no hand fits these joints")
    corrections = revised.corrections
    for at in set(moving) - {row}:
        if at in columns:
            before = corrections.get(ids[at], Correction(columns={}))
            corrections[ids[at]] = before.model_copy(update={"columns": columns[at]})
        elif at not in edits:  # a corrected hand keeps its last good fit
            corrections.pop(ids[at], None)
    own = columns.get(row, {}) if row in moving else earlier.columns
    corrections[ids[row]] = Correction(edit=edit, columns=own, earlier=earlier if edit else Earlier())
    if not (edit or own):
        del corrections[ids[row]]
    return revised


def reach(track: pa.Table, row: int) -> list[int]:
    """The rows to which a correction of this one can spread, itself among them."""
    time_s = to_numpy(track, "timestamp")
    rows = range(max(row - REACH_FRAMES, 0), min(row + REACH_FRAMES + 1, len(track)))
    return [at for at in rows if abs(time_s[at] - time_s[row]) < REACH_S * 1.01]


def _earlier(review: Review, name: str) -> Earlier:
    """What the hand would be without its own edit. A verdict that was given since that edit stands."""
    verdict, correction = review.verdicts.get(name), review.corrections.get(name)
    if correction and correction.edit:
        is_from_saving = correction.edit.corrects and verdict == "accept"
        return (
            correction.earlier
            if is_from_saving
            else correction.earlier.model_copy(update={"verdict": verdict})
        )
    return Earlier(verdict=verdict, columns=correction.columns if correction and verdict == "accept" else {})


class _Spreader:
    def __init__(self, track: pa.Table) -> None:
        columns = (to_numpy(track, name) for name in ("image", "crop", "joints_2d"))
        self._track, self._is_left = track, to_numpy(track, "is_left")
        self._views = [View(*each) for each in zip(*columns, strict=True)]
        self._offers: dict[tuple[int, str], dict[int, Pins]] = {}

    def offers(self, row: int, edit: Edit) -> dict[int, Pins]:
        """The other rows that an edit reaches, each with the pins that could be followed to it."""
        if (key := (row, edit.model_dump_json())) not in self._offers:
            near = reach(self._track, row)
            offers: dict[int, Pins] = {}
            for path in (range(row, near[-1] + 1), range(row, near[0] - 1, -1)):
                followed = spread(edit.pins, [self._views[at] for at in path])
                offers |= {at: next(followed, {}) for at in path[1:]}
            self._offers[key] = {at: pins for at, pins in offers.items() if pins or edit.has_side}
        return self._offers[key]

    def wishes(self, edits: Mapping[int, Edit], rows: list[int]) -> dict[int, Wish]:
        """What the edits ask of those of the rows that have one, or whose fit differs from what is asked."""
        wishes = {at: self._wish(edits, at) for at in rows}
        return {
            at: wish
            for at, wish in wishes.items()
            if wish.is_own or wish.flipped or moved_joints(self._views[at].joints, wish.pins).any()
        }

    def _wish(self, edits: Mapping[int, Edit], at: int) -> Wish:
        """For each joint, and for the side, the nearest edit that says anything of it wins."""
        own, flipped = edits.get(at, Edit()), False
        pins: Pins = {}
        for row in [] if own.detached else sorted(edits, key=lambda row: (-abs(row - at), row)):
            if (offer := self.offers(row, edits[row]).get(at)) is not None:
                pins |= offer
                if edits[row].has_side:
                    flipped = bool(self._is_left[row] ^ edits[row].flipped ^ self._is_left[at])
        return Wish(pins | own.pins, list(own.pins), own.flipped if own.has_side else flipped, own.corrects)
