"""Random verdicts, corrections and undos from two tabs that look at different times, with restarts."""

import random
import shutil

import numpy as np
import pytest

from handmill.hand.affine import moved
from handmill.storage.reviews import Edit
from handmill.web.library import Library
from handmill.web.revisions import StaleError
from handmill.web.viewer import Correcting, Several, Verdicts, Viewer
from tests.web.datasets import add, bent, clip, detections, samples

FRAMES = range(0, 45, 5)
IDS = [f"bent-{frame:06d}-0" for frame in FRAMES]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    source = detections(
        "bent", FRAMES, confidence=lambda at: 0.4 + at / 80, hands=lambda _, joints: [bent(joints)]
    )
    return add(tmp_path_factory.mktemp("start") / "set", source)


def look(viewer):
    return dict(zip(IDS, viewer.hands(Several(ids=IDS)), strict=True))


def any_change(choose, hand):
    """A write that rests on the hand as it was seen, and the one that undoes it."""
    name, seen = hand["sample_id"], {"seen": {hand["sample_id"]: hand["revision"]}}
    earlier = {"verdicts": {name: hand["verdict"]}}
    if choose.random() < 0.5:
        return Verdicts(verdicts={name: choose.choice(["accept", "reject", None])}, **seen), Verdicts(
            **earlier
        )
    joint = choose.choice([4, 8, 12])
    pin = (clip().joints_2d[hand["frame_index"], joint] + (0, choose.uniform(-12, 12))).tolist()
    pinned = hand["edit"].model_copy(update={"pins": hand["edit"].pins | {joint: tuple(pin)}})
    edit = choose.choice(
        [pinned, pinned, Edit(flipped=True), Edit(keeps_side=True), Edit(detached=True), Edit()]
    )
    return Correcting(id=name, edit=edit, **seen), Correcting(id=name, edit=hand["edit"], **earlier)


def send(viewer, write):
    return viewer.judge(write) if isinstance(write, Verdicts) else viewer.correct(write)


@pytest.mark.parametrize("seed", range(3))
def test_no_write_passes_unseen_work_and_the_shards_hold_what_is_shown(start, tmp_path, seed):
    out, choose = shutil.copytree(start, tmp_path / "set"), random.Random(seed)
    libraries = [Library(out), Library(out)]
    views, histories, refusals = [look(Viewer(each)) for each in libraries], [[], []], 0
    for _ in range(40):
        tab, action = choose.randrange(2), choose.random()
        if action < 0.25:
            libraries[tab] = Library(out)
            views[tab] = look(Viewer(libraries[tab]))
            continue
        is_undo = action < 0.5 and histories[tab]
        write, inverse = (
            (histories[tab].pop(), None) if is_undo else any_change(choose, views[tab][choose.choice(IDS)])
        )
        viewer, ((name, revision),) = Viewer(libraries[tab]), write.seen.items()
        before = look(Viewer(Library(out)))
        if before[name]["revision"] != revision:
            with pytest.raises(StaleError):
                send(viewer, write)
            assert [hand["revision"] for hand in look(viewer).values()] == [
                hand["revision"] for hand in before.values()
            ]
            refusals += 1
            continue
        seen = send(viewer, write)
        assert send(viewer, write.model_copy(update={"is_retry": True})) == seen
        hand = (after := look(viewer))[name]
        assert hand["verdict"] == write.verdicts.get(name, hand["verdict"])
        assert hand["edit"] == getattr(write, "edit", before[name]["edit"])
        for other in set(IDS) - {name}:
            assert (after[other]["verdict"], after[other]["edit"]) == (
                before[other]["verdict"],
                before[other]["edit"],
            )
            if before[other]["verdict"] == "accept" and not before[other]["edit"]:
                assert after[other]["fit"] == before[other]["fit"]
        views[tab] = after
        if inverse:
            histories[tab].append(inverse.model_copy(update={"seen": seen}))
    assert refusals
    libraries[0].catch_up()
    shards = samples(out)
    for name, hand in look(Viewer(libraries[0])).items():
        assert (name in shards) == (hand["verdict"] == "accept" or not (hand["verdict"] or hand["reason"]))
        if row := shards.get(name):
            assert (row["is_left"], row["origin"]) == (hand["is_left"], hand["origin"])
            np.testing.assert_allclose(
                moved(np.array(row["joints_2d"]), hand["to_crop"]), hand["joints"], atol=1e-3
            )
