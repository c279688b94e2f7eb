"""Runs: learning, resuming, sharing the work, and what they leave behind."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from handmill.errors import UsageError
from handmill.media.own_files import MARK
from handmill.network.checkpoint import CHECKPOINT, Checkpoint, read_description
from handmill.network.evaluation.scoring import evaluate
from handmill.network.model.encoders import PooledEncoder
from handmill.network.settings import Evaluating, Training
from handmill.network.training.distributed import loopback_interface
from handmill.network.training.run import train
from tests.network.building import TINY, build

_TRAIN = """
import sys, pathlib
from handmill.network.training.run import Training, train
train(sys.argv[1:2], pathlib.Path(sys.argv[2]), Training.model_validate_json(sys.argv[3]))
"""


def test_a_run_learns_and_shows_it(run, dataset):
    state = read_description(run)
    assert state.hand_model.name == "open hand" and state.step == 100
    losses = [sum(point.losses.values()) for point in state.history]
    assert sum(losses[-20:]) < 0.9 * sum(losses[:20])
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert board.Scalars("val/mesh_error_px")[-1].value == pytest.approx(state.history[-1].val_error_px)
    assert board.Scalars("loss/edge")[-1].step == board.Images("predictions")[-1].step == 100
    assert all(MARK.encode() in (run / name).read_bytes() for name in ("curves.png", "predictions.jpg"))


@pytest.mark.parametrize("decoder", ["spectral", "mano", "spiral-fixed", "spiral-tuned"])
def test_the_other_decoders_train_what_they_should(dataset, tmp_path, decoder):
    saved = []
    settings = Training(**TINY | {"decoder": decoder, "max_steps": 4, "checkpoint_s": 0})
    train([dataset], tmp_path, settings, lambda _: saved.append(_copied(tmp_path / CHECKPOINT)))
    changed = [{name for name in later if not later[name].equal(saved[0][name])} for later in saved[1::2]]
    assert all(any(name.startswith("network.decoder") for name in names) for names in changed)
    tuned = [any(".pretrained." in name for name in names if "network" in name) for names in changed]
    assert tuned == [False, decoder == "spiral-tuned"]


@pytest.mark.parametrize("preset", ["paper", "small"])
def test_an_encoder_starts_from_a_file(dataset, tmp_path, preset):
    weights = PooledEncoder("test_resnet", {}).backbone.state_dict()
    save_file(weights, file := tmp_path / "encoder.safetensors")
    chosen = {"preset": preset, "pretrained": True, "encoder_weights": file, "learning_rate": 1e-6}
    train([dataset], tmp_path, Training(**TINY | chosen | {"max_steps": 2}))
    trained = load_file(tmp_path / CHECKPOINT)["network.encoder.backbone.layer2.0.conv1.weight"]
    assert 0 < (trained - weights["layer2.0.conv1.weight"]).abs().max() < 1e-4


def _copied(file):
    return {name: tensor.clone() for name, tensor in load_file(file).items()}


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(dataset, tmp_path):
    def stop(state):
        if state.step == 3:
            raise KeyboardInterrupt

    settings = Training(**TINY, checkpoint_s=0)
    with pytest.raises(KeyboardInterrupt):
        train([dataset], tmp_path / "stopped", settings, stop)
    for name in ("stopped", "unbroken"):
        train([dataset], tmp_path / name, settings)
    stopped, unbroken = (load_file(tmp_path / name / CHECKPOINT) for name in ("stopped", "unbroken"))
    torch.testing.assert_close(stopped, unbroken, rtol=0, atol=0)


def test_two_processes_are_killed_and_resume(dataset, tmp_path):
    settings = Training(**TINY | {"max_steps": 20}, processes=2, checkpoint_s=0)
    command = [sys.executable, "-c", _TRAIN, dataset, tmp_path, settings.model_dump_json()]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}) as leader:
        while not (tmp_path / CHECKPOINT).exists() or read_description(tmp_path).step < 3:
            assert leader.poll() is None
            time.sleep(0.02)
        [follower] = psutil.Process(leader.pid).children()
        ranks = psutil.Process(leader.pid), follower
        addresses = {socket.laddr.ip for rank in ranks for socket in rank.net_connections()}
        leader.kill()
    assert addresses == {"127.0.0.1"}
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 30
        while follower.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "the follower outlives its leader"
            time.sleep(0.05)
    killed_at, steps, on_ctrl_c = read_description(tmp_path).step, [], signal.getsignal(signal.SIGINT)
    state = train([dataset], tmp_path, settings, lambda state: steps.append(state.step))
    assert steps == list(range(killed_at + 1, 21)) and steps
    assert [point.step for point in state.history] == list(range(1, 21))
    assert signal.getsignal(signal.SIGINT) is on_ctrl_c


def test_a_process_that_cannot_start_ends_the_run(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(OSError, match="failed to start"):
        train([dataset], tmp_path, Training(**TINY, processes=2))


def test_the_loopback_interface_is_found_by_its_address(monkeypatch):
    windows = {"Ethernet": ["10.0.0.7"], "Loopback Pseudo-Interface 1": ["::1", "127.0.0.1"]}
    interfaces = {name: [SimpleNamespace(address=each) for each in own] for name, own in windows.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    assert loopback_interface() == "Loopback Pseudo-Interface 1"


def test_a_finished_run_is_never_overwritten(run, dataset, tmp_path):
    shutil.copy(run / CHECKPOINT, tmp_path)
    settings = Training(**TINY | {"max_steps": 100})
    assert train([dataset], tmp_path, settings).is_finished
    with pytest.raises(UsageError, match="max_steps 100"):
        train([dataset], tmp_path, Training(**TINY))
    with pytest.raises(UsageError, match="other samples"):
        train([dataset, dataset], tmp_path, settings)
    assert (tmp_path / CHECKPOINT).read_bytes() == (run / CHECKPOINT).read_bytes()


def test_datasets_mix_and_a_lone_train_split_is_scored_as_such(dataset, tmp_path):
    lone = build(tmp_path / "lone", only=[5])
    assert train([dataset, lone], tmp_path / "run", Training(**TINY | {"max_steps": 1})).samples == 38
    scores = evaluate(tmp_path / "run", lone, Evaluating()).as_json()
    assert (scores["split"], scores["hands"], scores["seen_in_training"]) == ("train", 1, 1)


def test_unusable_calls_are_named(dataset, tmp_path):
    with pytest.raises(UsageError, match="no samples"):
        train([build(tmp_path / "empty")], tmp_path / "run", Training(**TINY))
    with pytest.raises(UsageError, match="timm has no model"):
        train([dataset], tmp_path / "run", Training(encoder="resnet17"))
    with pytest.raises(UsageError, match="evenly"):
        train([dataset], tmp_path / "run", Training(processes=3))
    with pytest.raises(UsageError, match="no GPU cuda:63"):
        train([dataset], tmp_path / "run", Training(device="cuda:63"))
    with pytest.raises(UsageError, match="not a training run"):
        Checkpoint.load(tmp_path / "run")
    for write in (torch.save, save_file):
        write({"weight": torch.zeros(1)}, tmp_path / CHECKPOINT)
        with pytest.raises(UsageError, match="not handmill's"):
            Checkpoint.load(tmp_path)


def test_a_checkpoint_refuses_another_hand_model(run, data):
    with pytest.raises(UsageError, match=r"trained with open hand .* not with MANO"):
        Checkpoint.load(run, data / "mano_layout/stand_in_right.pkl")
