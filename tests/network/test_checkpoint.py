"""The checkpoint's format: version 1 migrates, and version 2 names no path."""

import json
import os
import shutil

import psutil
import pyarrow.parquet as pq
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load, save_file

from handmill import local_paths
from handmill.cli import app
from handmill.errors import UsageError
from handmill.hand.model import load_model
from handmill.network.checkpoint import CHECKPOINT, Checkpoint, read_description
from handmill.network.model.timm_network import TimmNetwork
from handmill.network.settings import Training
from handmill.network.training.run import train
from handmill.storage.folder import Folder
from handmill.storage.ledger import StoredFile
from tests.network.building import TINY

SETTINGS = Training(**TINY | {"max_steps": 2}, checkpoint_s=0)
# As the last release of version 1 wrote it, but for what `as_version_1` takes from the run.
VERSION_1 = {
    "recipe": {
        "encoder": "test_resnet",
        "pretrained": False,
        "head": "landmarks",
        "decoder": "spiral",
        "widths": [32, 16, 16, 8, 8],
        "size_px": 96,
        "rendered_share": 0.5,
        "epochs": 150,
        "max_steps": 2,
        "batch_size": 8,
        "learning_rate": 0.002,
        "weight_decay": 0.05,
        "schedule": "ramp",
        "seed": 0,
    },
    "datasets": ["/home/user/hands", "C:\\Users\\user\\more hands"],
    "data_digest": "7df086392d6ebe8700c8246fef66a944df51999d2836abe7e455d38a5152b585",
    "samples": 37,
    "steps": 2,
    "scaler": {},
}


def tensors(run):
    return load((run / CHECKPOINT).read_bytes())


def describe(run, description):
    save_file(tensors(run), run / CHECKPOINT, {"handmill": json.dumps(description)})


def as_version_1(run, model_path=None):
    kept = read_description(run).model_dump(include={"hand_model", "step", "history"})
    kept["hand_model"]["path"] = model_path and str(model_path)
    describe(run, VERSION_1 | kept)


def rewrite(shard, rows):
    """With other row groups, and the ledger's entry to match."""
    pq.write_table(rows, shard, row_group_size=5)
    entry = shard.parents[1] / "ledger" / f"{shard.stem}.json"
    batch = json.loads(entry.read_text())
    batch["files"]["samples"] = StoredFile.of(Folder.at(str(shard.parent)), shard.name).model_dump()
    entry.write_text(json.dumps(batch))


@pytest.fixture(scope="module")
def after_step(dataset, tmp_path_factory):
    """The checkpoints of one run, by step."""
    folder = tmp_path_factory.mktemp("steps")
    train(
        [dataset], folder, SETTINGS, lambda state: shutil.copy(folder / CHECKPOINT, folder / str(state.step))
    )
    shutil.copy(folder / "2", folder / CHECKPOINT)
    return folder


@pytest.mark.parametrize("step", [1, 2], ids=["unfinished", "finished"])
def test_version_1_loads_survives_a_kill_and_resumes(
    after_step, dataset, tmp_path, step, monkeypatch, caplog
):
    shutil.copy(after_step / str(step), file := tmp_path / CHECKPOINT)
    as_version_1(tmp_path)
    before = file.read_bytes()
    assert Checkpoint.load(tmp_path).description.datasets == ["hands", "more hands"]

    def die(file):
        file.truncate(1000)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", die)
        train([dataset], tmp_path, SETTINGS)
    assert file.read_bytes() == before
    assert train([dataset], tmp_path, SETTINGS) == read_description(after_step)
    torch.testing.assert_close(tensors(tmp_path), tensors(after_step), rtol=0, atol=0)
    with safe_open(file, "pt") as opened:
        assert json.loads(opened.metadata()["handmill"])["format_version"] == 2
    assert b"user" not in file.read_bytes() and "have changed" not in caplog.text


def test_a_finished_version_1_still_refuses_other_samples(after_step, dataset, tmp_path):
    shutil.copy(after_step / CHECKPOINT, tmp_path)
    as_version_1(tmp_path)
    with pytest.raises(UsageError, match="other samples"):
        train([dataset, dataset], tmp_path, SETTINGS)


def test_samples_are_known_by_their_rows_and_not_by_their_files(after_step, dataset, tmp_path):
    shutil.copy(after_step / CHECKPOINT, tmp_path)
    shard = min((moved := shutil.copytree(dataset, tmp_path / "moved")).glob("samples/*.parquet"))
    rewrite(shard, rows := pq.read_table(shard))
    assert train([str(moved)], tmp_path, SETTINGS).is_finished
    column = rows.schema.get_field_index("translation")
    rewrite(shard, rows.set_column(column, "translation", rows["translation"][::-1]))
    with pytest.raises(UsageError, match="other samples"):
        train([str(moved)], tmp_path, SETTINGS)


def test_a_run_holds_no_path(run):
    for file in filter(os.path.isfile, run.rglob("*")):
        assert bytes(run.parent) not in file.read_bytes()


def test_mano_is_found_without_its_path(run, levels, data, tmp_path, monkeypatch):
    def forget():
        state = tmp_path / os.urandom(4).hex()
        state.mkdir()
        monkeypatch.setattr(local_paths, "user_state_path", lambda *_, **__: state)

    forget()
    mano, checkpoint = load_model(data / "mano_layout/stand_in_right.pkl"), Checkpoint.load(run)
    checkpoint.network = TimmNetwork(SETTINGS.recipe, mano, levels)
    checkpoint.description.hand_model.sha256 = mano.sha256
    checkpoint.save(tmp_path)
    forget()
    with pytest.raises(UsageError, match="--model"):
        Checkpoint.load(tmp_path)
    as_version_1(tmp_path, mano.path)
    Checkpoint.load(tmp_path).save(tmp_path)
    assert b"mano_layout" not in (tmp_path / CHECKPOINT).read_bytes()
    assert Checkpoint.load(tmp_path).network.model is mano


def test_a_resumed_run_keeps_no_checkpoint_mapped(after_step, dataset, tmp_path, monkeypatch):
    """Windows cannot replace a mapped file."""
    shutil.copy(after_step / "1", tmp_path / CHECKPOINT)
    mapped = []
    monkeypatch.setattr(os, "fsync", lambda _: mapped.extend(psutil.Process().memory_maps()))
    train([dataset], tmp_path, SETTINGS)
    assert mapped and not [each for each in mapped if str(tmp_path) in each.path]


@pytest.mark.parametrize("step", [1, 2])
def test_only_an_unfinished_run_is_called_so(after_step, dataset, step, capsys, caplog):
    file, is_unfinished = str(after_step / str(step)), step == 1
    app(["evaluate", file, dataset, "--json"], result_action="return_value")
    out, err = capsys.readouterr()
    assert json.loads(out)["is_finished"] != is_unfinished
    Checkpoint.load(after_step / str(step))
    for text in (err, caplog.text):
        assert ("unfinished: it is at step 1 of 2" in text) == is_unfinished


def test_a_later_version_is_named(after_step, tmp_path):
    shutil.copy(after_step / CHECKPOINT, tmp_path)
    describe(tmp_path, {"format_version": 3})
    with pytest.raises(UsageError, match="newer handmill"):
        Checkpoint.load(tmp_path)
