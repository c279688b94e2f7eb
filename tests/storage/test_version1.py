"""Data of format version 1 opens whole, grows, and survives a kill while it migrates."""

import hashlib
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from handmill.collection.curate import settle
from handmill.errors import DamageError
from handmill.hand.synthetic import demo_clip
from handmill.media.encoding import write_video
from handmill.media.sources import plan
from handmill.sharing.export import export
from handmill.sharing.remove import remove
from handmill.sharing.repair import repair
from handmill.sharing.restore import restore
from handmill.sharing.verify import verify
from handmill.stages.versions import outdated_sources
from handmill.storage.dataset import Dataset
from handmill.storage.schema import to_numpy
from tests.collecting import collect, killed_after
from tests.flows.runs import samples
from tests.sharing.building import files_holding

V1 = Path(__file__).parents[1] / "fixtures/v1"
PRIVATE = "/home/private-name/clips/synthetic-demo.mp4"


def edit(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.fixture
def old(tmp_path):
    """The fixture as version 1 wrote it for a file: with its absolute path in every table."""
    folder = shutil.copytree(V1 / "dataset", tmp_path / "old")

    def with_path(entry):
        entry["sources"][0]["uri"] = PRIVATE
        for name in entry["sha256"]:
            table = pq.read_table(folder / name)
            pq.write_table(table.set_column(2, "source_uri", pa.array([PRIVATE] * len(table))), folder / name)
            entry["sha256"][name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()

    edit(folder / "ledger/000000.json", with_path)
    return folder


def has_its_rows(folder):
    expected = samples(V1 / "dataset")
    return samples(folder).select(expected.column_names).to_pylist()[-len(expected) :] == expected.to_pylist()


def test_it_grows_with_its_own_settings_and_loses_its_paths(old, clips):
    summary = collect([clips / "left.mp4"], old)
    assert summary.sources[0].frames == 2 and not summary.changes and summary.kept == len(samples(old)) > 3
    assert has_its_rows(old) and not files_holding(old, "private-name")
    assert Dataset.open(old).info.format_version == 2 and not list(verify(Dataset.open(old)))


def test_new_rows_have_visibility_and_old_ones_stay_even_when_fitted_again(old, clips):
    count = len(samples(old))
    collect([clips / "left.mp4"], old)
    visibility = to_numpy(samples(old), "visibility")
    assert np.isnan(visibility[-count:]).all() and (visibility[:-count].mean(axis=1) > 0.5).all()
    assert has_its_rows(old)
    collect([clips / "left.mp4"], old, upgrade=True)
    assert {stage.version for batch in Dataset.open(old).ledger.batches for stage in batch.stages} == {2}
    for name in ("joints_3d", "uncertainty_mm", "implausibility"):
        np.testing.assert_allclose(
            to_numpy(samples(old), name)[-count:], to_numpy(samples(V1 / "dataset"), name), 1e-3, 1e-4
        )


def test_a_kill_at_any_step_of_the_migration_loses_nothing(old, tmp_path):
    for survived in itertools.count():
        folder = shutil.copytree(old, tmp_path / str(survived))
        with killed_after(survived) as stopped, Dataset.edit(folder):
            pass
        rows = samples(old).drop(["source_uri"])
        assert samples(folder).select(rows.column_names).equals(rows)
        assert {finding.fault for finding in verify(Dataset.open(folder))} <= {"unfinished"}
        repair(folder)
        assert has_its_rows(folder) and not files_holding(folder, "private-name")
        if not stopped:
            break
    assert survived > 7


def test_each_source_gets_back_the_rate_that_it_was_detected_at(old):
    edit(old / "dataset.json", lambda info: info["settings"].update(fps=30, focal_px=900))
    batch = Dataset.open(old).ledger.batches[0]
    assert (batch.detection["fps"], batch.sources[0].focal_px) == (0.8, None)


def test_a_link_with_a_token_keeps_the_id_that_it_had(old):
    link = {"kind": "link", "uri": "http://127.0.0.1/talk.mp4?token=REDACTED"}
    edit(old / "ledger/000000.json", lambda entry: entry["sources"][0].update(link))
    [source] = collect([fresh := "http://127.0.0.1/talk.mp4?token=2"], old).sources
    assert (source.id, source.kept) == ("synthetic-demo", 3) and len(remove(old, fresh)) == 1


def test_a_video_that_was_dropped_for_its_pictures_is_judged_again_on_request(old, clips):
    [source] = plan([str(clips / "left.mp4")]).sources
    duplicate = {"id": source.id, "state": "duplicate", "duplicate_of": "synthetic-demo", "digest": "other"}
    duplicate |= {"found": 0, "kept": 0, "dropped": {}, "split": None}
    edit(old / "ledger/000000.json", lambda entry: entry["sources"].append(entry["sources"][0] | duplicate))
    assert source.id in outdated_sources(Dataset.open(old).ledger)
    assert [collect([source.uri], old, upgrade=each).sources[0].state for each in (False, True)] == [
        "duplicate",
        "done",
    ]


def test_a_damaged_dataset_stays_as_it_is_until_its_backup_is_back(old, clips):
    content = (shard := old / "samples/000000.parquet").read_bytes()
    shard.write_bytes(content[:100])
    with pytest.raises(DamageError):
        collect([clips / "left.mp4"], old)
    assert Dataset.open(old).info.format_version == 1
    shard.write_bytes(content)
    assert collect([clips / "left.mp4"], old).kept > 3 and not files_holding(old, "private-name")


def test_a_run_that_version_1_left_unfinished_is_finished(old):
    edit(old / "ledger/000000.json", lambda entry: entry.update(curated_with=None))
    shutil.copy(old / "hands/000000.parquet", old / "hands/000001.parquet")
    with Dataset.edit(old) as dataset:
        settle(dataset)
    assert samples(old)["sample_id"] == samples(V1 / "dataset")["sample_id"]
    assert not list(verify(Dataset.open(old)))


def test_a_run_that_version_1_left_in_its_first_batch_goes_on(old, clips):
    for name in ("ledger", "outcomes", "samples"):
        shutil.rmtree(old / name)
    assert collect([clips / "left.mp4"], old).kept and not list(verify(Dataset.open(old)))


def test_the_migration_does_not_pass_damage_off_as_sound(old):
    table = pq.read_table(shard := old / "samples/000000.parquet")
    pq.write_table(table.slice(1), shard)
    with pytest.raises(DamageError), Dataset.edit(old):
        pass
    assert [finding.fault for finding in verify(Dataset.open(old))] == ["damaged"]
    repair(old)
    assert len(samples(old)) == len(table) and not files_holding(old, "private-name")


def test_a_labels_copy_restores_to_a_dataset_that_grows_and_is_published_again(old, clips, tmp_path):
    clip = demo_clip(Dataset.open(old).model)
    write_video(video := tmp_path / "synthetic-demo.mp4", clip.frames, clip.fps)
    restore(V1 / "labels", out := tmp_path / "restored", [str(video)])
    assert samples(out)["joints_3d"] == samples(old)["joints_3d"]
    assert collect([clips / "left.mp4"], out).kept > 3
    for name, folder in (("grown", out), ("unmigrated", old)):
        export(folder, "labels", tmp_path / name)
        assert not files_holding(tmp_path / name, "private-name")
        assert len(samples(tmp_path / name)) == len(samples(folder))
