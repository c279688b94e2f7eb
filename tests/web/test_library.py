"""The viewer's answers against the curation's, and datasets in every state."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.collection.batches import Pending, Recipe
from handmill.collection.curate import commit
from handmill.collection.summary import Summary
from handmill.errors import UsageError
from handmill.hand.model import load_model
from handmill.reviewing.labels import label_vertices
from handmill.settings import Settings
from handmill.storage.dataset import Dataset
from handmill.storage.reviews import Edit
from handmill.storage.schema import HANDS, SAMPLES, to_table
from handmill.web.library import Library
from handmill.web.paging import Page
from handmill.web.search import Query
from handmill.web.viewer import Correcting, Filtering, Several, Verdicts, Viewer
from tests.web.datasets import add, detections, samples


def reject(viewer, *ids):
    viewer.judge(Verdicts(verdicts=dict.fromkeys(ids, "reject")))


def filter_again(dataset, **changes):
    dataset.update(settings=dataset.info.settings | changes)
    for batch in dataset.ledger.batches:
        Recipe(Settings(**dataset.info.settings), []).apply(pending := Pending(batch))
        commit(dataset, pending)


@pytest.fixture(scope="module")
def capped(standard_dataset, tmp_path_factory):
    out = shutil.copytree(standard_dataset, tmp_path_factory.mktemp("capped") / "hands")
    with Dataset.edit(out) as dataset:
        filter_again(dataset, max_per_video=30, selection="random")
    return out, Viewer(Library(out))


@given(st.fixed_dictionaries({"min_confidence": st.floats(0, 1), "min_size_px": st.floats(0, 300)}))
def test_a_preview_counts_what_a_run_would_keep(capped, thresholds):
    out, viewer = capped
    funnel = viewer.search(Query(thresholds=thresholds))["funnel"]
    with Dataset.edit(out) as dataset:
        filter_again(dataset, **thresholds)
        summary = Summary.of(dataset)
    assert {name: count for name, count in funnel.items() if count or name == "kept"} == {
        "kept": summary.kept
    } | summary.dropped


def test_pages_hold_still_while_their_hands_are_reviewed(out):
    viewer, query = Viewer(Library(out)), Query(review="none", sort="mean_confidence", source="wave")
    reject(viewer, *viewer.page(Page(query=query, size=5))["ids"])
    assert viewer.page(Page(query=query, step=5, size=5))["ids"][0] == "wave-000015-0"
    assert viewer.page(Page(query=query, visit=1))["ids"][0] == "wave-000015-0"


@pytest.mark.parametrize("sort", ["source", "random", "mean_confidence", "outside"])
@pytest.mark.parametrize("descending", [False, True])
def test_paging_skips_no_hand_though_every_page_comes_from_a_new_server(out, sort, descending):
    library, query, seen = Library(out), Query(review="none", sort=sort, descending=descending), []
    wanted = Viewer(library).page(Page(query=query, size=100))["ids"]
    while len(seen) < len(wanted):
        page = Viewer(library).page(
            Page(query=query, size=30, anchor=seen[-1] if seen else None, step=bool(seen))
        )
        seen += (fresh := page["ids"][page["cursor"] - page["start"] :])
        reject(Viewer(library), *fresh[7:])
    assert seen == wanted


def test_applied_thresholds_are_those_of_a_run_and_can_be_taken_back(out, tmp_path):
    other, before = shutil.copytree(out, tmp_path / "other"), samples(out)
    viewer = Viewer(Library(out))
    previewed = viewer.page(Page(query=Query(thresholds={"min_confidence": 0.6}), size=100))["ids"]
    seen = viewer.set_thresholds(
        Filtering(thresholds={"min_confidence": 0.6}, seen=viewer.dataset()["revisions"])
    )
    with Dataset.edit(other) as dataset:
        filter_again(dataset, min_confidence=0.6)
    assert samples(out) == samples(other) and sorted(previewed) == sorted(samples(out))
    with Dataset.edit(out) as dataset:
        recipe = Recipe(Settings(**dataset.info.settings), [])
        assert not any(recipe.apply(Pending(batch)) for batch in dataset.ledger.batches)
        with pytest.raises(UsageError, match="another run"):
            viewer.set_thresholds(Filtering(thresholds={"min_confidence": 0.9}, seen=seen))
    viewer.set_thresholds(Filtering(thresholds={"min_confidence": 0.5}, seen=seen))
    with pytest.raises(UsageError, match="the filter has changed"):
        viewer.set_thresholds(Filtering(thresholds={"min_confidence": 0.9}, seen=seen))
    assert samples(out) == before


def test_shards_wait_for_a_running_writer(out):
    with Dataset.edit(out), Library(out).kept_current() as library:
        reject(Viewer(library), "wave-000020-0")
    assert "another run" in library.problem
    assert "wave-000020-0" in samples(out)
    with Library(out).kept_current() as library:
        assert Viewer(library).search(Query())["count"] == 92
    assert "wave-000020-0" not in samples(out)


def test_a_verdict_changes_no_other_hand(out):
    with Dataset.edit(out) as dataset:  # as if an upgrade had changed the defaults
        dataset.update(settings=dataset.info.settings | {"min_confidence": 1})
    with Library(out).kept_current() as library:
        reject(Viewer(library), "wave-000020-0")
    assert len(samples(out)) == 92


def test_browsing_writes_nothing(out):
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    with Library(out).kept_current() as library:
        viewer = Viewer(library)
        viewer.hands(Several(ids=viewer.page(Page())["ids"]))
        viewer.preview(Correcting(id="bent-000004-0", edit=Edit(flipped=True)))
        library.catch_up()
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == before


def test_two_viewers_and_a_run_see_each_other(out):
    first, second = Library(out), Library(out)
    reject(Viewer(first), "wave-000020-0")
    reject(Viewer(second), "wave-000021-0")
    add(out, detections("later", range(4)))
    first.catch_up()
    assert Viewer(first).search(Query())["count"] == len(samples(out)) == 93 - 2 + 4
    assert first.index.edition == Library(out).index.edition != second.index.edition


def test_a_networks_own_mesh_can_be_corrected_for_good(tmp_path):
    schema = HANDS.append(SAMPLES.field("vertices"))

    def with_meshes(table):
        return to_table(schema, {"vertices": label_vertices(load_model(), table) + 50}, base=table)

    out = add(tmp_path, detections("wave", [0]), origin="predict", change=with_meshes)
    with Library(out).kept_current() as library:
        viewer, before = Viewer(library), samples(out)["wave-000000-0"]
        assert not viewer.dataset()["is_filtered"]
        assert viewer.search(Query(thresholds={"min_confidence": 1}))["count"] == 1
        edit = Edit(pins={0: before["joints_2d"][0]})
        viewer.correct(Correcting(id="wave-000000-0", edit=edit))
    add(out, detections("wave", [1]), origin="predict", change=with_meshes)
    after = samples(out)["wave-000000-0"]
    assert np.allclose(
        after["vertices"], label_vertices(load_model(), pa.Table.from_pylist([after], SAMPLES))[0], atol=0.01
    )


def test_without_its_hand_model_a_dataset_shows_joints(out):
    with Dataset.edit(out) as dataset:
        dataset.update(model=dataset.info.model.model_copy(update={"sha256": "0" * 64}))
    viewer = Viewer(Library(out))
    (hand,) = viewer.hands(Several(ids=["wave-000020-0"]))
    assert hand["vertices"] is None
    assert np.isfinite(hand["joints"]).all()
    assert "cannot find the MANO model" in viewer.dataset()["notice"]
    with Library(out).kept_current() as library:
        reject(Viewer(library), "wave-000020-0")
    assert "cannot find the MANO model" in library.problem
    assert Library(out).index.thresholds["min_confidence"] == 0.5


@pytest.mark.parametrize("name", ["outcomes/000000.parquet", "hands/000000.parquet", "reviews/wave.json"])
def test_a_damaged_file_is_named(out, name):
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("{")
    with pytest.raises(UsageError, match=name):
        Viewer(Library(out)).hands(Several(ids=["wave-000020-0"]))
