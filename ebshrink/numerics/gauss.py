"""A few points that stand in for many."""

import numpy as np

from ebshrink.numerics.types import Array

_NEGLIGIBLE = 1e-16


def gauss_rule(points: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """At most `count` points and weights with the same first 2·count − 1 moments (Golub and Welsch 1969).

    A QR of the powers gives the polynomials that are orthogonal under these weights, and so their Jacobi matrix.
    """
    middle = weights @ points
    gaps = points - middle
    basis = np.linalg.qr(np.sqrt(weights)[:, None] * np.vander(gaps, count, increasing=True))[0]
    nodes, vectors = np.linalg.eigh(basis.T * gaps @ basis)
    shares = vectors[0] ** 2
    kept = shares > _NEGLIGIBLE  # points that coincide leave nodes with nothing to carry
    return np.maximum(middle + nodes[kept], points.min()), shares[kept] / shares[kept].sum()
