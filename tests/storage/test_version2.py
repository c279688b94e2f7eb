"""Data of format version 2 opens whole, with its sequences, and grows."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from handmill.sharing.export import export
from handmill.sharing.verify import verify
from handmill.storage.dataset import Dataset
from tests.collecting import collect
from tests.flows.runs import samples

V2 = Path(__file__).parents[1] / "fixtures/v2"


def test_it_grows_and_keeps_its_rows(clips, tmp_path):
    before = samples(out := shutil.copytree(V2 / "dataset", tmp_path / "hands"))
    summary = collect([clips / "left.mp4"], out)
    assert not summary.changes and summary.kept > len(before) == 3
    assert samples(out).select(before.column_names).to_pylist()[-3:] == before.to_pylist()
    assert not list(verify(Dataset.open(out)))


@pytest.mark.parametrize("name", ["dataset", "labels"])
def test_its_sequence_is_exported_whole(name, tmp_path):
    export(V2 / name, "npz", tmp_path / "npz")
    [file] = (tmp_path / "npz/sequences").iterdir()
    stored = pq.read_table(V2 / name / "sequences/000000.parquet")
    sequence = np.load(file)
    assert sequence["frame_index"].tolist() == stored["frame_index"].to_pylist()
    assert np.isfinite(sequence["joints_3d"][sequence["state"] == 1]).sum() == 4 * 21 * 3
