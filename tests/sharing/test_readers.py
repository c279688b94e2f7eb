"""The examples of docs/dataset.md, and the fixture of format version 1, which every version must open."""

import re
import shutil
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from datasets import load_dataset

from handmill.hand.skinning import pose_hand
from handmill.reviewing.labels import label_vertices
from handmill.sharing.export import export
from handmill.sharing.fingerprint import with_fingerprints
from handmill.sharing.labels import Manifest
from handmill.sharing.verify import verify
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.layout import OWN_NAMES
from handmill.storage.schema import PARAMETERS, SAMPLES, to_numpy
from tests.sharing.building import files_holding, samples_of

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/dataset.md").read_text(encoding="utf-8")
V1 = ROOT / "tests/fixtures/v1"


def test_the_examples_in_the_manual_run(made, tmp_path, monkeypatch):
    shutil.copytree(made.folder, tmp_path / "hands")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, names)
    splits = samples_of("hands")["split"].to_pylist()
    assert 0 < len(names["train"]) == splits.count("train") < len(splits)
    assert names["picture"].size == (256, 256)
    assert {split: count for split, count, _ in names["sizes"]} == {
        each: splits.count(each) for each in splits
    }
    assert names["joints"].shape == (splits.count("train"), 21, 3)
    assert np.abs(names["on_crop"].mean(axis=0) - 128).max() < 40 and names["faces"].shape == (1538, 3)


def test_the_manual_describes_every_column_and_file(made):
    for name in [*SAMPLES.names, *(path.name for path in made.folder.iterdir()), *OWN_NAMES]:
        assert re.search(rf"^\|[^|]*`{name}[`/]", PAGE, re.MULTILINE), name


def test_hugging_face_opens_the_labels(made):
    assert len(load_dataset(str(made.labels))["samples"]) == len(samples_of(made.folder))


def test_every_reader_opens_version_1_whole():
    folder = V1 / "dataset"
    dataset, expected = Dataset.open(folder), samples_of(folder).to_pylist()
    assert dataset.info.format_version == 1 and not list(verify(dataset))
    assert len(expected) == sum(source.kept for source in dataset.ledger) > 0
    assert pl.read_parquet(folder / "samples").to_dicts() == expected
    assert duckdb.read_parquet(f"{folder}/samples/*.parquet").arrow().read_all().to_pylist() == expected
    for row, own in zip(load_dataset(str(folder), split="samples"), expected, strict=True):
        assert row["image"].size == (256, 256) and row | {"image": own["image"]} == own
    assert not files_holding(V1 / "dataset", str(ROOT), "/tmp/", "/home/")


def test_the_parameters_of_version_1_reproduce_its_joints_and_meshes():
    model, samples = Dataset.open(V1 / "dataset").model, samples_of(V1 / "dataset")
    mesh = pose_hand(model, *(to_numpy(samples, name) for name in (*PARAMETERS, "is_left")))
    np.testing.assert_allclose(mesh.joints, to_numpy(samples, "joints_3d"), atol=1e-5)
    np.testing.assert_allclose(label_vertices(model, samples), to_numpy(samples, "vertices"), atol=0.02)


def test_version_1_exports_and_its_published_fingerprints_still_hold(tmp_path):
    export(V1 / "dataset", "coco", tmp_path)
    samples, published = samples_of(V1 / "dataset"), samples_of(V1 / "labels")
    assert len(list(tmp_path.glob("images/*/*.jpg"))) == len(samples)
    assert Manifest.read(Folder.at(V1 / "labels")).batches[0].sources[0].kept == len(samples)
    np.testing.assert_allclose(
        *(to_numpy(each, "fingerprint") for each in (with_fingerprints(samples), published)), atol=0.005
    )
