import json
from pathlib import Path

import pytest

from handmill.detection.catalogue import OPENPOSE, read_description
from handmill.detection.description import UNCALIBRATED, DetectorInfo
from handmill.detection.registry import describe, load_detector
from handmill.errors import UsageError

PLUG_INS = """
from handmill.detection.description import Calibration, DetectorInfo

class Plain:
    licence, version = "MIT", "1.2b"
    def detect(self, path, frames): ...

class Described(Plain):
    info = DetectorInfo(name="mine", calibration=Calibration(noise_m=1), thresholds={"min_confidence": 0.7})
    def __init__(self, device, weights="own.pt"):
        self.given = device, weights
"""


@pytest.fixture(autouse=True)
def plug_ins(tmp_path, monkeypatch):
    (tmp_path / "my_hands.py").write_text(PLUG_INS)
    monkeypatch.syspath_prepend(tmp_path)


def test_a_plain_plug_in_is_loaded_once_and_gets_the_defaults():
    detector = load_detector("my_hands:Plain", device="cuda")
    assert load_detector("my_hands:Plain", device="cuda") is detector
    assert describe(detector) == DetectorInfo(name="my_hands:Plain", licence="MIT", calibration=UNCALIBRATED)
    with pytest.raises(UsageError, match="leave out --weights"):
        load_detector("my_hands:Plain", weights=Path("w"))


def test_a_plug_in_gets_the_device_and_weights_and_brings_its_thresholds():
    assert load_detector("my_hands:Described").given == ("cpu", "own.pt")
    detector = load_detector("my_hands:Described", device="cuda:1", weights=Path("w"))
    assert detector.given == ("cuda:1", Path("w"))
    assert describe(detector).thresholds == DetectorInfo(name="").thresholds | {"min_confidence": 0.7}


def test_a_misspelt_threshold_is_refused():
    with pytest.raises(ValueError, match="did you mean 'min_confidence'"):
        DetectorInfo(name="mine", thresholds={"min_confidense": 0.7})


def test_a_stored_description_reads_back_and_an_old_one_keeps_its_values(detector):
    info = describe(detector)
    assert read_description(json.loads(info.model_dump_json())) == info
    old = read_description({"name": "builtin", "sha256": "abc", "licence": "Apache-2.0"})
    assert (old.version, old.sha256, old.thresholds["min_confidence"]) == (1, "abc", 0.86)
    assert old.calibration.offset_m[0] == pytest.approx(-0.0084)
    assert read_description({"name": "openpose-json"}).calibration == OPENPOSE.calibration


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mediapipe", "Choose builtin"),
        ("nowhere:Class", "No module named"),
        ("pathlib:Path", "lacks the method"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(UsageError, match=message):
        load_detector(name)
