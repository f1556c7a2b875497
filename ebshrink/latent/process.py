"""A Gaussian process over some sites, as a block. Its covariance is the powered exponential (Diggle and Ribeiro 2007):

    Cov(u_i, u_j) = ω·exp(−(d_ij/reach)^p),    p = 2·smoothness/(1 + smoothness)

A power p near 0 gives a map that varies at every scale, 1 a rough one, and near 2 a smooth one. The process is taken
along the tree of `dissection.py`. Each node has a whitener R, which turns its front into its own independent
innovations, so that Q = Σ RᵀR/ω.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy  # it loads spatial on first use, which a plain fit is spared

from ebshrink.latent.blocks import BlockVariance, Normals, Parameter, Tied
from ebshrink.latent.dissection import Node, TreeNormal, dissect, inverse_factor
from ebshrink.numerics.types import TINY, Array, Rows

_JITTER = 1e-6  # on each site's variance, so that a smooth process can be factored
_LARGEST_EXPONENT = 40.0  # beyond it a correlation is nothing, and would only underflow
_SITES_SAMPLED = 300
_REACH_POWER, _SMOOTHNESS_POWER = 2.0, 4.0  # of their hyperpriors
_SMOOTHNESS = Parameter(1.0, 0.1, 200.0, 1.0, _SMOOTHNESS_POWER, 1.0, False)


def correlations(squares: Array, reach: float, smoothness: float) -> tuple[Array, Array, Array]:
    """At these squared distances; and their slopes in the logarithms of the reach and the smoothness."""
    power = 2 * smoothness / (1 + smoothness)
    logs = np.log(squares / reach**2 + TINY) * (power / 2)
    exponent = np.minimum(np.exp(logs), _LARGEST_EXPONENT)
    correlation = np.exp(-exponent)
    exponent *= correlation
    return correlation + _JITTER * (squares == 0), power * exponent, exponent * logs / (-1 - smoothness)


class MapFindings(NamedTuple):
    """How much the sites differ from each other, and the distance at which half of what they share is gone."""

    variance: float
    half_distance: float


class _UnitProcess(NamedTuple):
    """The process with a variance of 1."""

    normal: TreeNormal
    whiteners: list[Array]
    slopes: list[Array]  # for each node and each of the two shapes, V such that ∂(RᵀR) = −(VᵀR + RᵀV)
    volume: Array  # the slopes of half the log determinant of the covariance


class Layout:
    """Distinct points, with what is worked out from them once for all the fits of a table."""

    def __init__(self, points: Array, spacing: float, extent: float) -> None:
        """The `spacing` is the usual distance to the next point, and the `extent` that across them all."""
        self.points, self.spacing, self.extent = points, spacing, extent
        self._last: tuple[tuple[float, float], _UnitProcess] | None = None

    @cached_property
    def nodes(self) -> list[Node]:
        return dissect(self.points)

    def prior(self, reach: float, smoothness: float) -> _UnitProcess:
        if self._last is None or self._last[0] != (reach, smoothness):
            self._last = None  # it is large
            steps, whiteners, slopes, volumes = zip(
                *(self._of(node, reach, smoothness) for node in self.nodes), strict=True
            )
            prior = _UnitProcess(TreeNormal(self.nodes, steps), list(whiteners), list(slopes), np.sum(volumes, axis=0))
            self._last = (reach, smoothness), prior
        return self._last[1]

    def _of(self, node: Node, reach: float, smoothness: float) -> tuple[Array, Array, Array, Array]:
        """A node's part in each field of the `_UnitProcess`. R is the last rows of its front's inverse factor."""
        known, matrices = len(node.inherited), self._correlations(node.front, reach, smoothness)
        inverse = inverse_factor(matrices[0])
        whitener = inverse[known:].copy()
        moved = whitener @ matrices
        root = moved[0, :, known:].T  # of the own values' covariance, given the boundary's
        step = np.hstack([-root @ whitener[:, :known], root])
        inverse[known:] *= 0.5**0.5  # V and its transpose each take half of the change among the own values
        return step, whitener, moved[1:] @ (inverse.T @ inverse), moved[1:].reshape(2, -1) @ whitener.ravel() / 2

    def _correlations(self, front: Rows, reach: float, smoothness: float) -> Array:
        """The three matrices of `correlations` among these points. Each pair is worked out once."""
        size, points = len(front), self.points[front]
        rows, columns, pair = self._pairs
        count = size * (size + 1) // 2
        squares = scipy.spatial.distance.cdist(points, points, "sqeuclidean").take(
            rows[:count] * size + columns[:count]
        )
        return np.array(correlations(squares, reach, smoothness)).take(pair[:size, :size], axis=1)

    @cached_property
    def _pairs(self) -> tuple[Rows, Rows, Rows]:
        """The lower triangle of the widest front, row by row, and each cell's place in it. Others take its start."""
        width = max(len(node.front) for node in self.nodes)
        rows, columns = np.tril_indices(width)
        pair = np.empty((width, width), dtype=np.intp)
        pair[rows, columns] = pair[columns, rows] = np.arange(len(rows))
        return rows, columns, pair


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianProcess(Tied):
    """Its parameters are the variance ω, the reach and the smoothness."""

    layout: Layout

    def parameters(self, variance: Parameter) -> list[Parameter]:
        spacing, extent = self.layout.spacing, self.layout.extent
        middle = float(np.sqrt(spacing * extent))
        return [
            variance,
            Parameter(max(middle, extent / 4), spacing / 2, 10 * extent, middle, _REACH_POWER, 1.0, False),
            _SMOOTHNESS,
        ]

    def precision(self, parameters: Array) -> Array:
        """The whole matrix, which only a small map can afford."""
        whitened = self._whitened(parameters, np.eye(self.size))
        return whitened.T @ whitened

    def penalty(self, parameters: Array, effects: Array) -> float:
        return float(np.sum(self._whitened(parameters, effects) ** 2))

    def posterior(self, parameters: Array, information: Array) -> TreeNormal:
        whiteners = self.layout.prior(*parameters[1:]).whiteners
        return TreeNormal.posterior(self.layout.nodes, whiteners, parameters[0], information)

    def scores(self, parameters: Array, mean: Array, variance: BlockVariance, noise: float) -> tuple[Array, Array]:
        """By Fisher's identity, from the posterior moments of each front."""
        assert variance.joint
        prior, (given, moves) = self.layout.prior(*parameters[1:]), variance.joint
        shifts = np.vstack([mean / np.sqrt(noise), *moves]).T.copy()
        seen, total, by_shape = 0.0, 0.0, np.zeros(2)
        parts = zip(self.layout.nodes, prior.whiteners, prior.slopes, given.covariances(), strict=True)
        for node, whitener, slopes, covariance in parts:
            shifted = shifts[node.front]
            innovations = whitener @ shifted
            moments = (whitener @ covariance + innovations @ shifted.T).ravel() / parameters[0]
            seen += innovations[:, 0] @ innovations[:, 0] / parameters[0]
            total += whitener.ravel() @ moments
            by_shape += slopes.reshape(2, -1) @ moments
        scores = np.append((total - self.size) / 2, by_shape - prior.volume)
        return scores, np.full(3, seen / max(self.size - total + seen, TINY))

    def variates(self, parameters: Array, mean: Array) -> list[Array]:
        """Each is −Q⁻¹ (∂Q/∂log parameter) times the mean."""
        prior, changes = self.layout.prior(*parameters[1:]), np.zeros((2, self.size))
        for node, whitener, slopes in zip(self.layout.nodes, prior.whiteners, prior.slopes, strict=True):
            front = mean[node.front]
            changes[:, node.front] += whitener @ front @ slopes + slopes @ front @ whitener
        return list(self.expand(np.vstack([mean, prior.normal.covariance_times(changes)])))

    def widened(self, parameters: Array, mean: Array, variance: BlockVariance, symmetry: float) -> tuple[Self, float]:
        """A place that is far from those around it is left to its own effect."""
        return self, 0.0

    def simulate(self, parameters: Array, normals: Normals) -> Array:
        draws = self.layout.prior(*parameters[1:]).normal.from_normals(normals.of_size(self.size))
        return self.expand(np.sqrt(parameters[0]) * draws)

    def findings(self, parameters: Array) -> MapFindings:
        """What all the sites share is part of the overall level, so a likeness counts from their mean correlation."""
        points, (variance, reach, smoothness) = self.layout.points[:: self.size // _SITES_SAMPLED + 1], parameters
        shared = correlations(np.sum((points[:, None] - points) ** 2, axis=-1), reach, smoothness)[0].mean() / (
            1 + _JITTER
        )
        half_distance = reach * np.log(2 / (1 + shared)) ** ((1 + smoothness) / (2 * smoothness))
        return MapFindings(float(variance * (1 - shared)), float(half_distance))

    def _whitened(self, parameters: Array, effects: Array) -> Array:
        parts = zip(self.layout.nodes, self.layout.prior(*parameters[1:]).whiteners, strict=True)
        return np.concatenate([whitener @ effects[node.front] / parameters[0] ** 0.5 for node, whitener in parts])
