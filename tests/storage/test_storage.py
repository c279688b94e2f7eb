import json
import multiprocessing
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handmill
from handmill.errors import UsageError
from handmill.storage.claim import BusyError, claim
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, Ledger, SourceRecord
from handmill.storage.schema import HANDS, to_numpy, to_table
from handmill.storage.tables import read_table, rows_between, stream_tables, take_rows, write_tables

NUMBERS = pa.schema({"n": pa.int64()})


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    folder = Folder.at(tmp_path)
    folder.write("a/b", b"old")
    with pytest.raises(KeyboardInterrupt), folder.writing("a/b") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"old"]


@pytest.mark.parametrize("location", ["gs://bucket/x", "s3://key:secret@bucket/x", "s3:///x"])
def test_other_kinds_of_location_are_refused_without_echo(location):
    with pytest.raises(UsageError, match="s3://bucket/prefix") as error:
        Folder.at(location)
    assert "secret" not in str(error.value)


@given(st.integers(0, 5), st.integers(0, 2**32 - 1))
def test_arrays_survive_a_table_and_its_slices(rows, seed):
    schema = pa.schema([HANDS.field(name) for name in ("joints_3d", "betas", "image")])
    random = np.random.default_rng(seed)
    columns = {
        "joints_3d": random.random((rows, 21, 3), np.float32),
        "betas": random.random((rows, 10), np.float32),
        "image": np.array([random.bytes(4) for _ in range(rows)], object),
    }
    table = to_table(schema, columns).slice(1)
    for name, values in columns.items():
        np.testing.assert_array_equal(to_numpy(table, name), values[1:])


@given(sizes=st.lists(st.integers(0, 9), max_size=6), wanted=st.sets(st.integers(0, 50)))
def test_tables_keep_their_rows_however_they_are_cut(tmp_path_factory, sizes, wanted):
    folder, total = Folder.at(tmp_path_factory.mktemp("tables")), sum(sizes)
    pieces = np.split(np.arange(total), np.cumsum(sizes, dtype=int))
    write_tables(folder, "t", NUMBERS, (pa.table([piece], NUMBERS.names) for piece in pieces), row_group=4)
    assert read_table(folder, "t")["n"].to_pylist() == list(range(total))
    assert {len(table) for table in list(stream_tables(folder, "t"))[:-1]} <= {4}
    rows = sorted(row for row in wanted if row < total)
    assert [n for table in take_rows(folder, "t", rows) for n in table["n"].to_pylist()] == rows


@given(uploaders=st.lists(st.sampled_from([None, *"abcdef"]), min_size=1, max_size=12))
def test_splits_follow_uploaders_never_change_and_are_all_used(tmp_path_factory, uploaders):
    folder, given_splits = Folder.at(tmp_path_factory.mktemp("ledger")), {}
    for number, uploader in enumerate(uploaders):
        ledger, source = (
            Ledger(folder),
            SourceRecord(id=str(number), uri="", kind="link", uploader=uploader, kept=1),
        )
        ledger.assign_splits([source])
        ledger.save(Batch(number=number, sources=[source]))
        assert given_splits.setdefault(source.split_group, source.split) == source.split
        assert len(set(given_splits.values())) == min(len(given_splits), 3)


def test_many_groups_split_eight_to_one_to_one(tmp_path):
    ledger = Ledger(Folder.at(tmp_path))
    ledger.assign_splits(
        sources := [SourceRecord(id=str(n), uri="", kind="link", kept=1) for n in range(3000)]
    )
    splits = [source.split for source in sources]
    shares = [splits.count(split) / 3000 for split in ("train", "val", "test")]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.03)


def test_one_source_that_is_put_elsewhere_does_not_take_its_group_along(tmp_path):
    ledger = Ledger(Folder.at(tmp_path))
    for number, split in enumerate([None, None, "test", None]):
        source = SourceRecord(id=str(number), uri="", kind="link", uploader="one", kept=1, split=split)
        ledger.assign_splits([source])
        ledger.save(Batch(number=number, sources=[source]))
    assert [source.split for source in ledger] == ["train", "train", "test", "train"]


def _die_holding(path):
    with claim(Folder.at(path)):
        os._exit(0)


def test_a_dead_writers_claim_lapses_at_once(tmp_path):
    (writer := multiprocessing.get_context("spawn").Process(target=_die_holding, args=[tmp_path])).start()
    writer.join()
    [left] = (tmp_path / "claims").iterdir()
    with claim(Folder.at(tmp_path)):
        assert not left.exists()


def test_another_machines_claim_holds_until_it_is_old(tmp_path):
    folder = Folder.at(tmp_path)
    folder.write(
        "claims/" + "0" * 32 + ".json", json.dumps({"host": "elsewhere", "pid": 1, "started": 0}).encode()
    )
    with pytest.raises(BusyError, match="elsewhere"), claim(folder):
        pass
    os.utime(tmp_path / "claims" / ("0" * 32 + ".json"), (0, 0))
    with claim(folder) as name:
        assert [entry.base_name for entry in folder.entries("claims")] == [name.split("/")[1]]


@pytest.mark.parametrize("name", ["samples", "reviews", "downloads", "hands", "overlays"])
def test_a_folder_with_the_users_own_files_under_our_names_is_left_alone(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "thesis.txt").write_text("mine")
    with pytest.raises(UsageError, match=name), Dataset.create_or_edit(tmp_path):
        pass
    assert [path.name for path in tmp_path.rglob("*")] == [name, "thesis.txt"]


@pytest.mark.parametrize("name", ["faces.npy", "contact_sheet.jpg"])
def test_the_users_file_under_one_of_our_names_is_neither_adopted_nor_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match=name), Dataset.create_or_edit(tmp_path):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("inside", ["samples", "ledger/more", "hands"])
def test_no_dataset_is_made_among_the_files_of_another(tmp_path, inside):
    with Dataset.create_or_edit(tmp_path), Dataset.create_or_edit(tmp_path / "another"):
        pass
    with pytest.raises(UsageError, match="belongs to the dataset"), Dataset.create_or_edit(tmp_path / inside):
        pass


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "dataset.json").write_text('{"format_version": 99}')
    with pytest.raises(UsageError, match="newer handmill"):
        Dataset.open(tmp_path)


@given(start=st.integers(0, 8), seed=st.integers(0, 99))
def test_rows_taken_from_a_stretch_are_its_own(start, seed):
    joints = np.random.default_rng(seed).random((10, 21, 3), np.float32)
    chosen = np.arange(10 - start) % 2 == 1
    table = to_table(pa.schema([HANDS.field("joints_3d")]), {"joints_3d": joints})
    stretch = rows_between(table, start, 10)
    for taken in (stretch.filter(chosen), stretch.take(np.flatnonzero(chosen))):
        np.testing.assert_array_equal(to_numpy(taken, "joints_3d"), joints[start:][chosen])


def test_only_the_table_module_slices_a_table():
    modules = Path(handmill.__file__).parent.rglob("*.py")
    assert [path.name for path in modules if ".slice(" in path.read_text("utf-8")] == ["tables.py"]


@pytest.mark.parametrize("location", ["", " ", "two\nlines"])
def test_a_folder_is_named_on_one_line(location):
    assert Folder.at("hands\n").uri == Folder.at("hands").uri
    with pytest.raises(UsageError, match="on one line"):
        Folder.at(location)
