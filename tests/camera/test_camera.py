"""The camera's lens and path, on films of a rendered room whose truth is known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.motion_rooms import Film
from handmill.camera import adjustment
from handmill.camera.features import FeatureTracker
from handmill.camera.lens import focal_from_motion
from handmill.camera.path import camera_path
from handmill.camera.scene import loss_weights
from handmill.camera.tracks import Tracks
from handmill.camera.views import windows
from handmill.media.encoding import write_video
from handmill.media.frame import Frame
from tests.collecting import collect
from tests.motion.scenes import DETECTED, MOTION, exported

SMALL = Film(seed=7, seconds=2, fps=15, size=(320, 240))
PAN, SLIDE = replace(SMALL, turn_deg=8), replace(SMALL, travel_m=0.15, seconds=3)


@cache
def frames_of(film):
    return list(film.frames())


def tracked(frames, hands=(), bodies=()):
    tracker = FeatureTracker()
    for frame in frames:
        tracker.add(frame, list(hands), list(bodies))
    return list(zip([frame.timestamp for frame in frames], tracker.finish(), strict=True))


def path_of(film, views=None, palms=None):
    palms = film.palms(resting=True) if palms is None else palms
    return camera_path(views or tracked(frames_of(film)), film.K, *film.size, palms)


def turn_error_deg(found, truth):
    return np.degrees(Rotation.from_matrix(found[:, :3, :3].mT @ truth[:, :3, :3]).magnitude().max())


def test_a_fixed_camera_stays_exactly_so_whatever_moves_before_it():
    film = replace(SMALL, carried=True)
    path = path_of(film, views := tracked(frames_of(film)))
    assert path.kind == "fixed" and (path.world_from_camera == np.eye(4)).all()
    assert focal_from_motion(views, *film.size) is None


def test_a_pan_is_followed_from_one_part_into_the_next_without_any_hand():
    frames = frames_of(PAN)
    path = path_of(PAN, tracked(frames[:13]) + tracked(frames[13:]), np.full((len(frames), 2, 3), np.nan))
    assert path.kind == "moving" and turn_error_deg(path.world_from_camera, PAN.world_from_camera) < 0.5
    assert not path.world_from_camera[:, :3, 3].any()


def test_a_resting_hand_gives_the_travel_in_metres_and_without_it_only_the_turn_is_known():
    views, truth = tracked(frames_of(SLIDE)), SLIDE.world_from_camera
    travel_m = np.linalg.norm(truth[:, :3, 3], axis=1).max()
    for size in (1, 1.2):
        found = path_of(SLIDE, views, size * SLIDE.palms(resting=True)).world_from_camera
        assert np.linalg.norm(found[:, :3, 3] - size * truth[:, :3, 3], axis=1).max() < 0.15 * travel_m
    found = path_of(SLIDE, views, np.full((len(views), 2, 3), np.nan)).world_from_camera
    assert np.isnan(found[:, :3, 3]).all() and turn_error_deg(found, truth) < 1
    assert focal_from_motion(views, *SLIDE.size) is None


def test_the_normal_equations_are_the_costs():
    tracks = Tracks.of(next(windows(tracked(frames_of(PAN))))[:4], PAN.size)
    random, scene = np.random.default_rng(0), replace(adjustment.turning_scene(tracks, 200), travel_sigma=0.1)
    sizes = 25, len(scene.inverse_depths)
    scene = adjustment._stepped(scene, random.normal(0, 0.003, sizes[0]), random.normal(0, 0.1, sizes[1]))
    equations, (cameras, depths) = adjustment._normal_equations(tracks, scene), map(random.random, sizes)
    ahead, behind = (adjustment._stepped(scene, by * cameras, by * depths) for by in (1e-7, -1e-7))
    slope = (adjustment._cost(tracks, ahead) - adjustment._cost(tracks, behind)) / 2e-7
    assert 2 * (equations.camera_gradient @ cameras + equations.depth_gradient @ depths) == pytest.approx(
        slope
    )
    errors_slope = (ahead.errors_px(tracks) - behind.errors_px(tracks)) / 2e-7
    curvature = loss_weights(scene.errors_px(tracks)) @ np.square(errors_slope).sum(1)
    curvature += np.square(adjustment._rest_prior(tracks, scene) @ cameras[:-1].reshape(4, 6)[:, 3:]).sum()
    curvature += depths @ depths / adjustment._INVERSE_DEPTH_SIGMA**2
    with_depths = depths @ (2 * equations.mixed @ cameras + equations.depths * depths)
    assert cameras @ equations.cameras @ cameras + with_depths == pytest.approx(curvature)


def test_a_camera_that_is_covered_is_lost():
    frames = [replace(each, bgr=each.bgr * (not 8 <= each.index < 11)) for each in frames_of(PAN)]
    found, truth = path_of(PAN, tracked(frames)).world_from_camera, PAN.world_from_camera
    first = np.isfinite(found[:, 0, 0]).argmax()
    assert 11 <= first < 18 and np.isnan(found[:first]).all()
    assert turn_error_deg(found[first:], np.linalg.inv(truth[first]) @ truth[first:]) < 0.5


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (240, 320)])
@pytest.mark.parametrize("count", [1, 12])
def test_a_blank_picture_tells_nothing(size, count):
    views = tracked([Frame(at, at / 30, np.full((*size, 3), 90, np.uint8)) for at in range(count)])
    path = camera_path(views, SMALL.K, *size[::-1], np.ones((count, 1, 3)))
    assert path.kind == "unknown" and np.isnan(path.world_from_camera).all()


def test_people_are_masked_out():
    hand = np.array([[60.0, 80], [40, 40], [80, 40]])
    body = np.array([[260.0, 90], [200, 90], [275, 150], [185, 150], [np.nan] * 2, [np.nan] * 2])
    frames = frames_of(PAN)[:4]
    bare, masked = (
        next(windows(tracked(frames, *people)))[0].features["xy"] for people in ([], [[hand], [body]])
    )
    for place in ((60, 55), (60, 130), (230, 60), (230, 170)):  # the hand, its forearm, the head, the trunk
        assert np.hypot(*(bare - place).T).min() < 25 < np.hypot(*(masked - place).T).min()


def test_each_shot_gets_its_focal_length_and_the_user_s_replaces_it_without_detecting(tmp_path):
    pictures = [each.bgr for each in frames_of(PAN)]
    write_video(video := tmp_path / "room.mp4", pictures + [255 - pictures[0]] * 15, PAN.fps)
    collect([video], out := tmp_path / "out", **MOTION)
    panned, still = exported(out)
    assert (panned["focal_origin"], panned["camera"]) == ("motion", "moving")
    assert panned["K"][0, 0] == pytest.approx(PAN.K[0, 0], rel=0.1)
    assert turn_error_deg(panned["world_from_camera"], PAN.world_from_camera) < 1.5
    assert (still["focal_origin"], still["camera"]) == ("guess", "fixed")
    DETECTED.clear()
    collect([video], out, fov_deg=90)
    assert [(each["focal_origin"], round(each["K"][0, 0])) for each in exported(out)] == [("user", 160)] * 2
    assert not DETECTED
