import numpy as np
import pytest
import smplx
import torch
from smplx.joint_names import JOINT_NAMES

from handmill.errors import UsageError
from handmill.hand.model import load_model
from handmill.hand.skinning import pose_hand
from handmill.hand.smplx_layers import smplx_layer, to_smplx, to_smplx_hand_poses
from handmill.storage.schema import PARAMETERS, SAMPLES, to_table
from tests.hand.test_skinning import parameters

IS_LEFT = np.arange(6) % 2 == 0
MANO_FINGERS = ("index", "middle", "pinky", "ring", "thumb")


def stored(model):
    columns = dict(zip(PARAMETERS, parameters(len(IS_LEFT)), strict=True))
    mesh = pose_hand(model, *columns.values(), IS_LEFT)
    return columns | {"is_left": IS_LEFT, "joints_3d": mesh.joints}, mesh.vertices


def as_table(columns):
    return to_table(SAMPLES.empty_table().select(list(columns)).schema, columns)


def as_sequence(columns):
    both = {name: values.reshape(3, 2, *values.shape[1:]) for name, values in columns.items()}
    return both | {"state": np.ones((3, 2)), "betas": columns["betas"][0]}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "read", [dict, as_table, lambda rows: as_table(rows).to_pydict(), lambda rows: as_table(rows).to_pandas()]
)
def test_the_layer_gives_the_stored_meshes_facing_outwards(model, side, read, capsys):
    columns, vertices = stored(model)
    layer, given = to_smplx(read(columns), side, model)
    theirs = layer(**given).vertices.detach().numpy()
    np.testing.assert_allclose(theirs, vertices[(side == "left") == IS_LEFT], atol=1e-5)
    flat = layer.v_template.numpy()[layer.faces]
    assert np.linalg.det(flat - flat.mean(axis=(0, 1))).sum() > 0 and not capsys.readouterr().out


def test_one_row_and_a_sequence_serve_too(model):
    columns, vertices = stored(model)
    layer, given = to_smplx(as_table(columns).to_pylist()[0], "left", model)
    np.testing.assert_allclose(layer(**given).vertices.detach(), vertices[:1], atol=1e-5)
    columns["betas"][:] = columns["betas"][0]
    mesh = pose_hand(model, *(columns[name] for name in PARAMETERS), IS_LEFT)
    layer, given = to_smplx(as_sequence(columns | {"joints_3d": mesh.joints}), "left", model)
    np.testing.assert_allclose(layer(**given).vertices.detach(), mesh.vertices[IS_LEFT], atol=1e-5)


def test_another_model_than_the_datasets_is_refused(stand_in):
    with pytest.raises(UsageError, match="handmill convert"):
        to_smplx(stored(load_model())[0], "right", stand_in)


def body_with(model, path):
    """An SMPL-X file whose only parts are the model's two hands, with each joint where smplx names it."""
    names, count = JOINT_NAMES[:55], 10475
    body = {"v_template": np.zeros((count, 3)), "J_regressor": np.zeros((55, count))}
    body |= {"weights": np.zeros((count, 55)), "kintree_table": np.zeros((2, 55), int)}
    for side, own in (("left", slice(0, 778)), ("right", slice(778, 1556))):
        parts = ["wrist", *(f"{finger}{number}" for finger in MANO_FINGERS for number in (1, 2, 3))]
        joints = np.array([names.index(f"{side}_{part}") for part in parts])
        body["v_template"][own] = smplx_layer(model, side).v_template
        body["J_regressor"][joints, own], body["weights"][own, joints] = model.J_regressor, model.weights
        body["kintree_table"][0, joints[1:]] = joints[model.parents[1:]]
    body |= {"shapedirs": np.zeros((count, 3, 20), np.int8), "posedirs": np.zeros((count, 3, 486), np.int8)}
    body |= {"f": model.faces, "lmk_faces_idx": np.zeros(51, int), "lmk_bary_coords": np.zeros((51, 3))}
    body |= {f"hands_components{side}": np.eye(45) for side in "lr"}
    np.savez(path, **body, hands_meanl=np.ones(45), hands_meanr=np.ones(45))
    return smplx.SMPLX(str(path), use_pca=False, flat_hand_mean=True, batch_size=3)


def test_smplx_bends_its_fingers_as_stored(tmp_path):
    columns, _ = stored(model := load_model())
    with torch.no_grad():
        theirs = body_with(model, tmp_path / "body.npz")(**to_smplx_hand_poses(columns, model)).vertices
    zeros = np.zeros((6, 10), np.float32)
    ours = pose_hand(model, zeros[:, :3], columns["hand_pose"], zeros, zeros[:, :3], IS_LEFT).vertices
    np.testing.assert_allclose(theirs[:, :1556], ours.reshape(3, 1556, 3), atol=1e-5)
