import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.detection.catalogue import BUILTIN, OPENPOSE
from handmill.detection.description import DetectorInfo
from handmill.filtering.scores import keypoint_scores, sharpness
from handmill.filtering.thresholds import FILTERS, NOT_FITTED, judge, thresholds_for
from handmill.media.photos import read_photo
from handmill.settings import Thresholds
from handmill.stages import crops

DEFAULTS = thresholds_for(BUILTIN, Thresholds())


def at_the_limits():
    return {each.score: np.float32([DEFAULTS[each.setting]]) for each in FILTERS} | {
        "valid": np.array([True])
    }


def beyond(each):
    return np.float32([DEFAULTS[each.setting] * (0.99 if each.setting.startswith("min_") else 1.01)])


@pytest.mark.parametrize("detector", [BUILTIN, OPENPOSE, DetectorInfo(name="mine")])
def test_every_detector_has_every_threshold(detector):
    assert set(thresholds_for(detector, Thresholds())) == set(Thresholds.model_fields)


def test_a_users_choice_replaces_one_default_even_with_zero():
    assert thresholds_for(BUILTIN, Thresholds(min_confidence=0)) == DEFAULTS | {"min_confidence": 0}


@given(st.sets(st.sampled_from(range(len(FILTERS)))))
def test_the_reason_is_the_first_filter_that_fails(failing):
    scores = at_the_limits() | {FILTERS[row].score: beyond(FILTERS[row]) for row in failing}
    assert judge(scores, DEFAULTS).tolist() == [FILTERS[min(failing)].reason if failing else None]


def test_an_unknown_score_or_a_failed_fit_never_passes():
    assert judge(at_the_limits() | {"uncertainty_mm": np.float32([np.nan])}, DEFAULTS) == ["uncertain"]
    assert judge(at_the_limits() | {"valid": np.array([False])}, DEFAULTS) == [NOT_FITTED]


def test_outside_is_measured_from_the_frames_edge_in_hand_sizes():
    joints = np.linspace([0, 0], [50, 20], 21) + np.array([[0, 0], [-10.5, 0], [10, 84.5]])[:, None]
    scores = keypoint_scores(np.ones((3, 21)), joints, np.array([[200, 100]] * 3))
    assert scores["size_px"] == pytest.approx([50] * 3)
    assert scores["outside"] == pytest.approx([0, 0.2, 0.1])


@pytest.mark.parametrize("streak", [(1, 61), (61, 1), (41, 41)])
def test_sharpness_tells_blur_from_darkness(data, streak):
    bgr = read_photo(min((data / "photos" / "ge2019").rglob("*.jpg"))).bgr
    crop = crops.crop_around(np.array([[30, 30], [226, 226]]), bgr)
    limit = OPENPOSE.thresholds["min_sharpness"]
    assert sharpness(crops.cut(bgr // 4, crop)) > 1.5 * limit
    assert sharpness(crops.cut(cv2.GaussianBlur(bgr, streak, 0), crop)) < limit
