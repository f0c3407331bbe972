"""On graphs whose answers are known in closed form."""

import numpy as np
from scipy.spatial.distance import cdist

from eigenstream.methods.manifold import Eigenmap, Geodesics, Graph, LocallyLinear
from tests.support.reference import assert_same_up_to_sign


def circle(m, turns):
    """Return the graph that joins each of m points of an arc to the two nearest."""
    angles = 2 * np.pi * turns * np.arange(m) / m
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    return Graph.of(cdist(points, points, "sqeuclidean"), 2), angles


def test_isomap_unrolls_an_arc():
    graph, angles = circle(800, 0.75)
    found = Geodesics.solve(graph, 1).coordinates
    assert_same_up_to_sign(found, (angles - angles.mean())[:, None], atol=1e-5)


def test_a_ring_has_the_spectrum_of_a_cycle():
    graph, angles = circle(40, 1)
    gap = 1 - np.cos(angles[1])
    for found, value in (
        (Eigenmap.solve(graph, 2), gap),
        (LocallyLinear.solve(graph, 2, 1), gap**2),
    ):
        np.testing.assert_allclose(found.eigenvalues, value)
        radii = np.linalg.norm(found.coordinates, axis=1)
        np.testing.assert_allclose(radii, radii[0])
