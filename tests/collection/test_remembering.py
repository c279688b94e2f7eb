"""A dataset changes only when asked."""

import json
import shutil

import pytest

from handmill.cli import app
from handmill.detection.registry import load_detector
from handmill.errors import UsageError
from handmill.flows.form import CollectForm
from handmill.stages import versions
from handmill.stages.detect import Detect
from handmill.stages.fit import FitHands
from tests.collecting import collect
from tests.flows.runs import samples, snapshot


@pytest.fixture
def out(clips, tmp_path):
    collect([clips / "a.mp4"], tmp_path / "out", fps=10, min_confidence=0.7)
    return tmp_path / "out"


def frames(summary):
    return [source.frames for source in summary.sources]


def status(out, capsys):
    app(["status", str(out), "--json"], result_action="return_value")
    return json.loads(capsys.readouterr().out)


def test_options_that_are_left_out_keep_their_values(clips, out, capsys):
    before = snapshot(out)
    summary = collect([clips / "a.mp4", clips / "b.mp4"], out)
    assert frames(summary) == [16, 16] and not summary.changes and before.items() <= snapshot(out).items()
    assert status(out, capsys)["settings"].items() >= {"fps": 10, "min_confidence": 0.7}.items()


def test_each_source_keeps_its_own_rate_until_one_is_given_for_it(clips, out, capsys):
    paths = [clips / f"{name}.mp4" for name in "abc"]
    collect(paths[1:2], out, fps=2.5)
    assert frames(collect(paths, out)) == [16, 4, 4]
    assert [source["settings"]["fps"] for source in status(out, capsys)["sources"]] == [10, 2.5, 2.5]
    assert "| fps 10 |" in (card := (out / "README.md").read_text()) and "| `fps` | 10, 2.5 |" in card

    kept = len(samples(out))
    summary = collect(paths[:2], out, fps=2.5)
    [change] = summary.changes
    assert frames(summary) == [4, 4]
    assert summary.kept == len(samples(out)) == kept - change.before + change.after
    assert f"1 earlier source changed, from {change.before} samples to {change.after}" in summary.headline
    assert "detected again (fps 2.5)" in (out / "README.md").read_text()


@pytest.mark.parametrize("reset", ["all", "fps, min-confidence", ["fps", "min_confidence"]])
def test_reset_gives_the_rows_of_the_defaults(clips, out, tmp_path, reset):
    collect([clips / "a.mp4"], out, reset=reset)
    collect([clips / "a.mp4"], tmp_path / "fresh")
    assert samples(out).equals(samples(tmp_path / "fresh"))


@pytest.mark.parametrize("faulty", [{"detector": "nobody"}, {"stages": "no:body"}, {"reset": "fsp"}])
def test_a_setting_that_cannot_work_is_not_remembered(clips, out, faulty):
    before = (out / "dataset.json").read_text()
    with pytest.raises(UsageError):
        collect([clips / "b.mp4"], out, **faulty)
    assert (out / "dataset.json").read_text() == before


def test_the_form_sends_only_what_was_filled_in():
    filled = {"detection": {"fps": 10, "detector": ""}, "filters": {}, "seed": 0, "focal_px": None}
    assert CollectForm(**filled).settings().given == {"fps": 10, "seed": 0}
    assert '"default"' not in json.dumps(CollectForm.model_json_schema())
    with pytest.raises(UsageError, match="did you mean 'fps'"):
        CollectForm(detection={"fsp": 3}).settings()


def test_other_openpose_files_are_read_anew(data, tmp_path):
    video = data / "videos/sign_studio_9frames_with_openpose.mp4"
    first, second = (shutil.copytree(data / "openpose_json/with_hands", tmp_path / name) for name in "ab")
    for file in second.glob("*.json"):
        content = json.loads(file.read_text())
        content["people"][0]["hand_left_keypoints_2d"] = [0] * 63
        file.write_text(json.dumps(content))
    both = collect([video], out := tmp_path / "out", detector="openpose-json", openpose_json=first, fps=60)
    assert collect([video], out, openpose_json=second).found == both.found / 2 > 0
    assert collect([video], out, fps=30).found, "the folder is remembered"
    assert str(tmp_path) not in (out / "dataset.json").read_text()


def test_newer_stages_change_nothing_until_an_upgrade_is_asked_for(clips, out, monkeypatch, capsys):
    for stage, name in ((Detect, "DETECT"), (FitHands, "FIT")):
        monkeypatch.setattr(versions, name, stage.version + 1)
        monkeypatch.setattr(stage, "version", stage.version + 1)
    detector = load_detector("builtin")
    strict = detector.info.thresholds | {"min_size_px": 5000}
    monkeypatch.setattr(
        detector, "info", detector.info.model_copy(update={"thresholds": strict, "sha256": "new"})
    )
    before = snapshot(out)
    [source] = collect([clips / "a.mp4"], out, fps=10, detector="builtin").sources
    assert snapshot(out) == before and source.kept
    assert status(out, capsys)["outdated"] == {source.id: ["detect", "fit"]}
    assert collect([clips / "a.mp4"], out, upgrade=True).dropped == {"too_small": source.found}
    assert not status(out, capsys)["outdated"]
