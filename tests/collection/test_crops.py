import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from handmill.hand.affine import moved
from handmill.stages import crops


@given(
    x=st.integers(40, 1560), y=st.integers(40, 860), extent=st.integers(40, 900), shift=st.floats(-0.5, 0.5)
)
def test_the_stored_map_takes_a_frames_pixel_to_its_place_in_the_crop(x, y, extent, shift):
    frame = np.zeros((901, 1601, 3), np.uint8)
    cv2.circle(frame, (x, y), extent // 25, (255, 255, 255), -1)
    corners = np.array([x, y]) + (np.array([[-0.5], [0.5]]) + shift) * extent
    crop = crops.crop_around(corners, frame)
    moments = cv2.moments(crops.cut(frame, crop)[..., 0])
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    np.testing.assert_allclose(centre, moved(np.array([[x, y]]), crop)[0], atol=0.1)


def test_a_large_hand_is_not_aliased():
    stripes = np.zeros((2000, 2000, 3), np.uint8)
    stripes[:, ::2] = 255
    crop = crops.crop_around(np.array([[600, 600], [1300, 1300]]), stripes)
    assert np.ptp(crops.cut(stripes, crop)) <= 2


def test_keypoints_far_outside_the_frame_give_a_black_crop():
    frame = np.full((100, 100, 3), 255, np.uint8)
    assert not crops.cut(frame, crops.crop_around(np.array([[5000, 5000], [9000, 9000]]), frame)).any()
