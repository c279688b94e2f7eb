import re
import shutil
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import handmill
from handmill.errors import UsageError
from handmill.sharing.export import export
from handmill.sharing.restore import restore
from handmill.storage.schema import floats, to_numpy
from tests.collecting import collect
from tests.flows.runs import samples

ROOT = Path(__file__).parents[2]


def test_the_manuals_stage_gives_a_version_1_dataset_a_new_column(clips, tmp_path, monkeypatch):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/stages.md").read_text(), re.DOTALL)
    (tmp_path / "my_stages.py").write_text(example)
    monkeypatch.syspath_prepend(tmp_path)
    before = samples(out := shutil.copytree(ROOT / "tests/fixtures/v1/dataset", tmp_path / "hands"))

    collect([clips / "left.mp4"], out, stages="my_stages:Pinch")
    collect([clips / "c.mp4"], out)

    after = samples(out)
    tips = to_numpy(after, "joints_3d")[:, [4, 8]]
    np.testing.assert_allclose(after["pinch_mm"], 1000 * np.linalg.norm(tips[:, 0] - tips[:, 1], axis=1))
    assert len(set(after["source_id"].to_pylist())) == 3
    assert after.select(before.column_names).to_pylist()[-len(before) :] == before.to_pylist()


class Wrist(handmill.Stage):
    columns = {"wrist": floats(3)}

    def __call__(self, hands):
        return self.with_columns(hands, wrist=to_numpy(hands, "joints_3d")[:, 0])


class Unordered(Wrist):
    def __call__(self, hands):
        return super().__call__(hands).take(np.arange(len(hands))[::-1])


class Clashing(Wrist):
    columns = {"split": pa.string()}


class Height(handmill.Stage):
    columns = {"height_m": pa.float32()}

    def __call__(self, hands):
        return self.with_columns(hands, height_m=to_numpy(hands, "joints_3d")[:, 0, 1])


def test_another_stage_leaves_the_values_of_the_first(clips, tmp_path):
    for stage in (Wrist, Height):
        collect([clips / "a.mp4"], tmp_path, stages=stage)
    np.testing.assert_array_equal(to_numpy(samples(tmp_path), "wrist")[:, 1], samples(tmp_path)["height_m"])


def test_shards_with_and_without_a_column_read_as_one_table(clips, tmp_path):
    collect([clips / "a.mp4"], out := tmp_path / "out", stages=Wrist)
    collect([clips / "left.mp4"], out, reset="stages")
    table = samples(out)
    has_none = np.isnan(to_numpy(table, "wrist")).all(axis=1)
    assert has_none.any() and has_none.tolist() == table["is_left"].to_pylist()
    assert len(pl.read_parquet(out / "samples")["wrist"]) == len(table)
    assert len(duckdb.sql(f"select wrist from '{out}/samples/*.parquet'").fetchall()) == len(table)

    export(out, "labels", tmp_path / "labels")
    restore(tmp_path / "labels", tmp_path / "restored", [str(clips / "a.mp4"), str(clips / "left.mp4")])
    np.testing.assert_array_equal(to_numpy(samples(tmp_path / "restored"), "wrist"), to_numpy(table, "wrist"))


@pytest.mark.parametrize(("stage", "cause"), [(Unordered, "in their order"), (Clashing, "column split")])
def test_a_faulty_stage_is_named_and_spoils_nothing(clips, tmp_path, stage, cause):
    collect([clips / "a.mp4"], tmp_path)
    before = samples(tmp_path)
    with pytest.raises(UsageError, match=cause):
        collect([clips / "a.mp4"], tmp_path, stages=[stage])
    assert samples(tmp_path).equals(before)
