import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from handmill.hand.model import TO_OPENPOSE, load_model
from handmill.hand.skinning import pose_hand, pose_joints
from handmill.hand.smplx_layers import smplx_layer

seeds = st.integers(0, 2**32 - 1)


def parameters(hands, seed=0, dtype=np.float32):
    random = np.random.default_rng(seed)
    spreads = {3: 1.5, 45: 0.6, 10: 1.5}
    pose = [random.normal(0, spread, (hands, size)) for size, spread in spreads.items()]
    return [array.astype(dtype) for array in (*pose, random.normal((0, 0, 0.6), 0.2, (hands, 3)))]


@pytest.mark.parametrize("is_left", [False, True])
def test_smplx_gives_the_same_mesh_within_a_hundredth_of_a_millimetre(model, is_left):
    orient, pose, betas, translation = parameters(40)
    pose[0] = 0
    mesh = pose_hand(model, orient, pose, betas, translation, np.full(40, is_left))
    with torch.no_grad():
        theirs = smplx_layer(model)(*map(torch.tensor, (betas, orient, pose)))
    joints = torch.cat([theirs.joints, theirs.vertices[:, model.tips]], dim=1)[:, list(TO_OPENPOSE)]
    for ours, expected in ((mesh.vertices, theirs.vertices), (mesh.joints, joints)):
        expected = expected.numpy() * (-1 if is_left else 1, 1, 1) + translation[:, None]
        assert np.linalg.norm(ours - expected, axis=2).max() < 1e-5


def test_the_stand_in_has_correctives_that_matter(stand_in):
    assert np.abs(load_model(stand_in).posedirs).max() > 1e-4


def test_joints_alone_equal_those_of_the_mesh(model):
    arguments = (*parameters(20), np.arange(20) % 2 == 0)
    mesh = pose_hand(model, *arguments)
    np.testing.assert_array_equal(pose_joints(model, *arguments), mesh.joints)
    np.testing.assert_allclose(mesh.joints[:, 4::4], mesh.vertices[:, model.tips], atol=1e-6)
    assert mesh.vertices.dtype == np.float32


@pytest.mark.parametrize("rows", [slice(0, 1), slice(7, 30), slice(500, 530), slice(3, 3)])
def test_a_hand_has_the_same_bits_in_any_batch(model, rows):
    arguments = (*parameters(530), np.arange(530) % 3 == 0)
    alone = pose_hand(model, *(array[rows] for array in arguments))
    for part, whole in zip(alone, pose_hand(model, *arguments), strict=True):
        np.testing.assert_array_equal(part, whole[rows])


def test_a_nan_hand_spoils_no_other(model):
    arguments = parameters(3)
    clean = pose_hand(model, *arguments).vertices
    arguments[1][1] = np.nan
    np.testing.assert_array_equal(pose_hand(model, *arguments).vertices[::2], clean[::2])


def test_torch_equals_numpy(model):
    arguments = (*parameters(20), np.arange(20) % 2 == 0)
    tensors = pose_hand(model, *map(torch.tensor, arguments))
    for tensor, array in zip(tensors, pose_hand(model, *arguments), strict=True):
        np.testing.assert_allclose(tensor.numpy(), array, atol=1e-6)


def test_tensors_stay_on_their_device(model):
    mesh = pose_hand(
        model, *(torch.tensor(array, device="meta") for array in parameters(2)), np.ones(2, bool)
    )
    assert (mesh.vertices.device.type, mesh.vertices.shape) == ("meta", (2, 778, 3))


@pytest.mark.parametrize("bend", [0, 1])
def test_gradients_match_finite_differences_even_after_inference(model, bend):
    tensors = [torch.tensor(bend * array) for array in parameters(2, dtype=float)]
    with torch.inference_mode():
        pose_hand(model, *tensors)
    tensors = [tensor.requires_grad_() for tensor in tensors]
    assert torch.autograd.gradcheck(lambda *args: tuple(pose_hand(model, *args)), tensors, fast_mode=True)


@given(seeds)
def test_orientation_turns_the_hand_about_its_wrist(seed):
    orient, *rest = parameters(1, seed, float)
    turned, unturned = pose_hand(load_model(), orient, *rest), pose_hand(load_model(), 0 * orient, *rest)
    wrist = unturned.joints[0, 0]
    expected = Rotation.from_rotvec(orient[0]).apply(unturned.vertices[0] - wrist) + wrist
    np.testing.assert_allclose(turned.vertices[0], expected, atol=1e-6)


@given(seeds)
def test_pose_changes_no_bone_between_two_pivots(seed):
    orient, pose, betas, translation = parameters(2, seed, float)
    fingers = pose_joints(load_model(), orient, pose, betas[[0, 0]], translation)[:, 1:].reshape(2, 5, 4, 3)
    first, second = np.linalg.norm(np.diff(fingers[:, :, :3], axis=2), axis=3)
    np.testing.assert_allclose(first, second, atol=1e-9)


def test_numpy_callers_do_not_import_torch():
    code = (
        "import sys; from handmill.hand.model import load_model; from handmill.hand.synthetic import *;"
        "pose_hand(load_model(), *(np.zeros((1, n)) for n in (3, 45, 10, 3)));"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
