"""A correction, its spread, and people's work under later runs."""

import itertools
import shutil
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from handmill.collection import curate
from handmill.collection.curate import commit
from handmill.errors import UsageError
from handmill.hand.model import load_model
from handmill.reviewing.labels import label_vertices
from handmill.sharing.verify import verify
from handmill.storage.dataset import Dataset
from handmill.storage.draft import Draft
from handmill.storage.reviews import Edit, Review
from handmill.storage.schema import HANDS, SAMPLES, to_numpy, to_table
from handmill.storage.tables import read_table
from handmill.web.library import Library
from handmill.web.viewer import Correcting, Many, Verdicts, Viewer
from tests.collecting import killed_after
from tests.web.datasets import INDEX_TIP, add, bent, clip, detections, samples

THUMB_TIP = 4


def review(out, verdicts=None, **edits):
    """Give verdicts by id, then make corrections by frame, as at_4=Edit(...) for the source `bent`."""
    with Library(out).kept_current() as library:
        viewer = Viewer(library)
        viewer.judge(Verdicts(verdicts=verdicts or {}))
        for name, edit in edits.items():
            viewer.correct(Correcting(id=f"bent-{int(name[3:]):06d}-0", edit=edit))
    return samples(out)


def true_tip(frame):
    return Edit(pins={INDEX_TIP: clip().joints_2d[frame, INDEX_TIP].tolist()})


def tip_error_px(row):
    return np.linalg.norm(row["joints_2d"][INDEX_TIP] - clip().joints_2d[row["frame_index"], INDEX_TIP])


def label(row):
    return {name: value for name, value in row.items() if name != "track_id"}


def test_a_correction_mends_its_frame_and_the_neighbours(out):
    before, after = samples(out), review(out, {"bent-000006-0": "accept"}, at_4=true_tip(4))
    own = after["bent-000004-0"]
    assert own["origin"] == "corrected"
    assert tip_error_px(own) < 1 < 10 < tip_error_px(before["bent-000004-0"])
    assert np.allclose(
        own["vertices"], label_vertices(load_model(), pa.Table.from_pylist([own], SAMPLES))[0], atol=0.01
    )
    for name in ("bent-000002-0", "bent-000003-0", "bent-000005-0", "bent-000007-0"):
        assert after[name]["origin"] == "propagated"
        assert tip_error_px(after[name]) < tip_error_px(before[name]) / 3
        assert after[name]["reprojection_error"] >= before[name]["reprojection_error"]
    untouched = [name for name in before if not name.startswith("bent")] + ["bent-000006-0"]
    assert all(after[name] == before[name] for name in untouched)


def test_neighbours_that_were_right_stay(tmp_path):
    add(
        tmp_path,
        detections("bent", range(0, 27, 3), hands=lambda at, joints: [bent(joints) if at == 12 else joints]),
    )
    origins = [row["origin"] for row in review(tmp_path, at_12=true_tip(12)).values()]
    assert origins == ["detected"] * 4 + ["corrected"] + ["detected"] * 4


def test_corrections_do_not_undo_each_other_and_can_be_taken_back(out):
    before, first = samples(out), review(out, at_4=true_tip(4))
    assert review(out, at_5=true_tip(5))["bent-000004-0"] == first["bent-000004-0"]
    assert review(out, at_5=Edit())["bent-000005-0"]["origin"] == "propagated"
    assert review(out, at_4=Edit()) == before


def test_the_side_can_be_changed(out):
    after = review(out, at_4=Edit(flipped=True))
    assert all(after[f"bent-00000{frame}-0"]["is_left"] for frame in range(10))


def moved_thumb(frame):
    return Edit(pins={THUMB_TIP: (clip().joints_2d[frame, THUMB_TIP] + (0, 14)).tolist()})


def test_corrections_add_up_in_any_order(tmp_path):
    start = add(tmp_path / "start", detections("bent", range(8), hands=lambda _, joints: [bent(joints)]))
    edits, results = {"at_2": Edit(flipped=True), "at_4": true_tip(4), "at_5": moved_thumb(5)}, []
    for number, order in enumerate(itertools.permutations(edits)):
        out = shutil.copytree(start, tmp_path / str(number))
        results.append(review(out, **{name: edits[name] for name in order}))
    assert all(each == results[0] for each in results)
    assert all(row["is_left"] for row in results[0].values())


def test_a_second_finger_leaves_the_first_where_it_was_put(out):
    before, after = samples(out), review(out, at_4=true_tip(4), at_5=moved_thumb(5))
    for frame in (3, 4, 5, 6):
        row, wrong = after[f"bent-00000{frame}-0"], before[f"bent-00000{frame}-0"]
        assert tip_error_px(row) < tip_error_px(wrong) / 3
        assert row["joints_2d"][THUMB_TIP][1] > wrong["joints_2d"][THUMB_TIP][1] + 7


def test_a_stated_side_holds_against_a_neighbours(out):
    after = review(out, at_1=Edit(flipped=True), at_8=Edit(keeps_side=True))
    assert [after[f"bent-00000{frame}-0"]["is_left"] for frame in range(10)] == [True] * 5 + [False] * 5


def test_a_propagated_hand_can_start_over_and_stays_so(out):
    before, name = samples(out), "bent-000005-0"
    assert review(out, at_4=true_tip(4), at_5=Edit(detached=True))[name] == before[name]
    assert review(out, at_6=true_tip(6))[name] == before[name]
    assert review(out, at_5=Edit())[name]["origin"] == "propagated"


@pytest.mark.parametrize("verdict", ["reject", "accept", None])
def test_taking_a_correction_back_restores_the_verdict_and_the_mesh(out, verdict):
    name = "bent-000005-0"
    review(out, at_4=true_tip(4))
    before, stored = review(out, {name: verdict}), (out / "reviews/bent.json").read_text()
    assert review(out, at_5=moved_thumb(5))[name]["origin"] == "corrected"
    review(out, at_5=true_tip(5))
    assert review(out, at_5=Edit()) == before
    assert Review.model_validate_json((out / "reviews/bent.json").read_text()) == Review.model_validate_json(
        stored
    )


def test_a_review_of_version_1_keeps_its_digest():
    """Or the shards of a stored dataset would seem to lag."""
    stored = (
        '{"verdicts":{"a":"accept"},"corrections":{"a":{"edit":{"pins":{"8":[1.5,2.0]},"flipped":true},'
        '"columns":{"origin":"corrected"}},"b":{"edit":{"pins":{},"flipped":false},"columns":{"size_px":3.0}}}}'
    )
    assert Review.model_validate_json(stored).digest == "7b71aa023442"


def test_a_refit_leaves_a_correction_alone(out):
    before = review(out, {"bent-000009-0": "reject"}, at_4=true_tip(4))
    with Dataset.edit(out) as dataset:
        batch = dataset.ledger.batch_of("bent")
        hands = read_table(dataset.folder, batch.file("hands"))
        refitted = to_table(HANDS, {"betas": to_numpy(hands, "betas") + 1}, base=hands)
        (draft := Draft(batch)).write(dataset.folder, "hands", HANDS, [refitted])
        commit(dataset, draft)
    after = samples(out)
    assert after["mirror-000000-0"] != before["mirror-000000-0"]
    assert after["bent-000004-0"] == before["bent-000004-0"]
    assert "bent-000009-0" not in after


@pytest.mark.parametrize("frames", [range(0, 30, 2), range(1, 30, 2), []], ids=["seen", "skipped", "none"])
def test_work_outlasts_detection_at_another_rate(out, frames):
    before = review(out, {"bent-000008-0": "reject", "wave-000002-0": "accept"}, at_4=true_tip(4))
    add(out, detections("wave", frames), detections("bent", frames))
    after = samples(out)
    assert label(after["bent-000004-0"]) == label(before["bent-000004-0"])
    assert label(after["wave-000002-0"]) == label(before["wave-000002-0"])
    assert "bent-000008-0" not in after
    dataset = Dataset.open(out)
    batch = dataset.ledger.batch_of("bent")
    hands = read_table(dataset.folder, batch.file("hands")).to_pylist()
    places = [(row["source_id"] == "bent", row["frame_index"]) for row in hands]
    assert places == sorted(set(places))
    assert len(hands) == batch.found
    assert len({(row["source_id"], row["track_id"]) for row in hands}) == 2
    assert batch.files["hands"].sha256 == dataset.folder.sha256(batch.file("hands"))


def test_a_verdict_stays_with_its_hand_when_another_takes_its_number(out):
    review(out, {"bent-000004-0": "reject"})
    add(out, detections("bent", range(10), hands=lambda _, joints: [joints, joints - (200, 0)]))
    (kept,) = [row for row in samples(out).values() if (row["source_id"], row["frame_index"]) == ("bent", 4)]
    assert np.allclose(kept["keypoints"], clip().joints_2d[4] - (200, 0))


@pytest.mark.parametrize("survived", range(8))
def test_work_outlasts_a_run_that_dies_between_the_old_rows_and_the_new(out, survived):
    before = review(out, at_4=true_tip(4))
    with killed_after(survived, ("ledger/", "hands/", "outcomes/", "samples/")) as stopped:
        add(out, detections("bent", [20]))
    assert stopped and label(samples(out)["bent-000004-0"]) == label(before["bent-000004-0"])
    add(out, detections("bent", [20]))
    assert label(samples(out)["bent-000004-0"]) == label(before["bent-000004-0"])
    assert not list(verify(Dataset.open(out)))


def test_a_verdict_that_comes_while_a_run_replaces_its_hand_moves_with_it_or_is_refused(out):
    viewer, write = Viewer(Library(out)), curate.write_batch
    (state,) = viewer.states(Many(ids=["wave-000006-0"]))

    def after_a_verdict(dataset, draft):
        if draft.batch.number == 2:
            viewer.judge(Verdicts(verdicts={"wave-000003-0": "accept"}))
        write(dataset, draft)

    with patch.object(curate, "write_batch", after_a_verdict):
        add(out, detections("wave", range(0, 30, 2)))
    assert "wave-000003-0" in samples(out)
    with pytest.raises(UsageError, match="has changed"):
        viewer.judge(
            Verdicts(verdicts={"wave-000006-0": "accept"}, seen={"wave-000006-0": state["revision"]})
        )
    with pytest.raises(UsageError, match="no hand"):
        viewer.judge(Verdicts(verdicts={"wave-000005-0": "accept"}))
