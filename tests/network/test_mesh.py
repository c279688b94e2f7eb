"""The hierarchy, the spirals and the decoders."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from benchmarks.network_plain import PlainDecoder
from handmill.hand.model import load_model
from handmill.hand.topology import edges_of, rim_edges
from handmill.network.model.hierarchy import coarsen, renumbered, upsampling
from handmill.network.model.neighbourhoods import PADDING, spectral_taps, spirals
from handmill.network.model.timm_network import TimmNetwork
from handmill.network.settings import PRESETS, Training
from handmill.network.training.losses import mesh_terms
from tests.network.building import TINY


def check_hierarchy(template, levels):
    assert [len(np.unique(faces)) for faces in levels] == [51, 100, 197, 392, 778]
    for coarse, fine in pairwise(levels):
        kept, points = np.unique(coarse), np.unique(fine)
        assert np.isin(kept, points).all()
        assert len(kept) - len(edges_of(coarse)) + len(coarse) == 1, "it is still a disk"
        up = upsampling(template, coarse, fine).toarray()
        assert up.min() >= 0 and np.count_nonzero(up, axis=1).max() == 3
        np.testing.assert_allclose(up.sum(axis=1), 1, atol=1e-6)
        np.testing.assert_allclose(up[np.searchsorted(points, kept)], np.eye(len(kept)), atol=1e-6)
        assert np.linalg.norm(up @ template[kept] - template[points], axis=1).mean() < 0.004


def test_the_open_hand_has_five_nested_levels(levels):
    check_hierarchy(load_model().v_template, levels)
    assert len(rim_edges(levels[-1])) == 16


def test_so_has_a_model_in_manos_files(data):
    model = load_model(data / "mano_layout/stand_in_right.pkl")
    check_hierarchy(model.v_template, coarsen(model.v_template, model.faces))


def test_a_vertex_is_upsampled_from_the_nearest_point():
    template = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0.2, 0.3, 5], [0.75, -1, 0]])
    up = upsampling(template, np.array([[0, 1, 2]]), np.array([[0, 1, 3], [1, 2, 3], [0, 4, 1]]))
    np.testing.assert_allclose(up.toarray()[3:], [[0.5, 0.2, 0.3], [0.25, 0.75, 0]])


def test_on_a_flat_grid_a_spiral_runs_clockwise_through_both_rings():
    row, column = np.divmod(np.arange(121), 11)
    points = column + row * np.exp(1j * np.pi / 3)
    corner = np.flatnonzero((row < 10) & (column < 10))[:, None]
    order = spirals(np.concatenate([corner + np.array(face) for face in ([0, 1, 11], [1, 12, 11])]))
    offsets = points[order[60]] - points[60]
    assert offsets[0] == 0 and len(set(order[60])) == 19
    np.testing.assert_allclose(np.angle(offsets[2:7] / offsets[1:6], deg=True), -60)
    np.testing.assert_allclose(np.angle(offsets[8:] / offsets[7:-1], deg=True), -30)
    assert (order[0, :6] != PADDING).all() and (order[0, 6:] == PADDING).all()


def test_spectral_taps_are_chebyshev_polynomials(levels):
    _, first, second = (tap.toarray() for tap in spectral_taps(renumbered(levels[0])))
    values, vectors = np.linalg.eigh(first)
    assert values.min() == pytest.approx(-1)
    np.testing.assert_allclose(
        second @ vectors, vectors * np.cos(2 * np.arccos(values.clip(-1, 1))), atol=1e-6
    )


@pytest.mark.parametrize("batch", [1, 3])
def test_the_decoder_has_the_plain_forms_outputs_and_gradients(levels, batch):
    torch.manual_seed(0)
    network = TimmNetwork(Training(**TINY).recipe, load_model(), levels)
    for parameter in network.decoder.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    latent, weights = torch.randn(batch, 64, requires_grad=True), torch.randn(batch, 778, 3)
    results = []
    for form in (network.decoder, PlainDecoder(network)):
        meshes = form(latent)
        results.append(
            [meshes, *torch.autograd.grad(meshes, [latent, *network.decoder.parameters()], weights)]
        )
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_the_losses_of_a_moved_and_of_a_doubled_triangle():
    triangle, edges = (
        torch.tensor([[[0.0, 0, 0], [3, 0, 0], [0, 4, 0]]]),
        torch.tensor([[0, 1], [1, 2], [0, 2]]),
    )
    assert mesh_terms(triangle + 2, triangle, edges) == pytest.approx({"vertex": 0.18, "edge": 0})
    assert mesh_terms(triangle * 2, triangle, edges) == pytest.approx({"vertex": 0.07, "edge": 0.12})


def test_the_paper_preset_is_the_papers(levels):
    recipe = PRESETS["paper"]
    rates = [recipe.rate(epoch / 150) for epoch in (0, 89.9, 90, 119.9, 120)]
    assert rates == pytest.approx([1e-4, 1e-4, 1e-5, 1e-5, 1e-6])
    assert recipe.steps(3200) == 150 * 100
    network = TimmNetwork(recipe, load_model(), levels)
    assert network.encoder.backbone.fc.weight.shape == (64, 2048)
    assert network.in_views(torch.zeros(1, 3, 192, 192)).shape == (1, 778, 3)
