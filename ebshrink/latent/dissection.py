"""A tree of small sets of points, along which a Gaussian process can be solved in linear time.

The points are cut in two, and those along the cut are set aside as a node (nested dissection; George 1973). Each half
is cut again, until it is small enough to be a leaf. A node's values are taken to depend on the nodes above it only
through its boundary: those of its parent's points, and of its parent's boundary, that lie next to its part of the map.
That is Vecchia's (1988) approximation, with conditioning sets that nest, so the posterior needs no more links than
the prior has (Katzfuss and Guinness 2021).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # it loads linalg and spatial on first use, which a plain fit is spared

from ebshrink.numerics.codes import renumbered
from ebshrink.numerics.types import Array, Rows

_LEAF = 80  # points
_MOST_ON_A_CUT = 40
_NEAREST = 4  # how many points count as next to each


class Node(NamedTuple):
    """Its front is its boundary and then its own points."""

    front: Rows
    boundary: Rows
    own: Rows
    parent: int  # −1 for the root
    inherited: Rows  # where the boundary is in the parent's front


def dissect(points: Array) -> list[Node]:
    """The nodes, depth first. The points must be distinct."""
    nodes: list[Node] = []
    neighbours, side = nearest(points, points, _NEAREST + 1)[1], np.zeros(len(points), dtype=np.int8)

    def add(part: Rows, parent: int) -> None:
        above = nodes[parent].front if nodes else part[:0]
        inherited = renumbered(nearest(points[above], points[part], _NEAREST)[1].ravel())[0] if nodes else above
        own, halves = part, list[Rows]()
        if len(part) > _LEAF:
            widest = np.argsort(np.ptp(points[part], axis=0), kind="stable")
            low, high = np.array_split(part[np.lexsort(points[part].T[widest])], 2)
            side[high] = 1
            next_to_high = side[neighbours[low]].any(axis=1)
            side[high] = 0
            on_cut = np.sort(low[next_to_high | np.isin(low, neighbours[high])])
            own = _spread(points, on_cut if len(on_cut) else low[-1:], _MOST_ON_A_CUT)
            halves = [np.sort(low[~np.isin(low, own)]), high]
        boundary = above[inherited]
        nodes.append(Node(np.concatenate([boundary, own]), boundary, own, parent, inherited))
        here = len(nodes) - 1
        for half in filter(len, halves):
            add(half, here)

    add(np.arange(len(points)), -1)
    return nodes


def nearest(points: Array, others: Array, count: int) -> tuple[Array, Rows]:
    """For each of the others, the distances and the numbers of up to `count` nearest points."""
    return scipy.spatial.KDTree(points).query(others, list(range(1, min(count, len(points)) + 1)))


def _spread(points: Array, among: Rows, count: int) -> Rows:
    """Up to `count` of them, each as far as can be from those before."""
    if len(among) <= count:
        return among
    gaps, chosen, candidates = np.full(len(among), np.inf), [0], points[among]
    for _ in range(count - 1):
        gaps = np.minimum(gaps, np.sum((candidates - candidates[chosen[-1]]) ** 2, axis=1))
        chosen.append(int(gaps.argmax()))
    return among[chosen]


class TreeNormal(NamedTuple):
    """A normal vector, in which each node's own values are a matrix times its boundary's and some new random numbers.

    Its methods take and give a row for each vector.
    """

    nodes: Sequence[Node]
    steps: Sequence[Array]  # own × front
    information: Array | None = None  # what a posterior added to the precision of each value

    @classmethod
    def posterior(cls, nodes: Sequence[Node], whiteners: Sequence[Array], scale: float, added: Array) -> "TreeNormal":
        """The one whose precision is Σ RᵀR/`scale` over the nodes' `whiteners` R, with `added` on its diagonal.

        Each node is eliminated after its children, as in the multifrontal method (Duff and Reid 1983).
        """
        steps, waiting = [], dict[int, Array]()
        for at in reversed(range(len(nodes))):
            node, known = nodes[at], len(nodes[at].inherited)
            precision = whiteners[at].T @ whiteners[at] / scale + waiting.pop(at, 0.0)
            root = inverse_factor(precision[known:, known:] + np.diag(added[node.own]))
            links = root @ precision[known:, :known]
            steps.append(np.hstack([-root.T @ links, root.T]))
            if at:
                width = len(nodes[node.parent].front)
                parent = waiting.setdefault(node.parent, np.zeros((width, width))).ravel()
                cells = (node.inherited[:, None] * width + node.inherited).ravel()
                parent[cells] += (precision[:known, :known] - links.T @ links).ravel()
        return cls(nodes, steps[::-1], added)

    def from_normals(self, normals: Array) -> Array:
        """Draws, from independent standard normal numbers."""
        values = normals.T.copy()
        for node, step in zip(self.nodes, self.steps, strict=True):
            values[node.own] = step.dot(values.take(node.front, axis=0))
        return values.T

    def covariance_times(self, vectors: Array) -> Array:
        sums = vectors.T.copy()
        for node, step in zip(self.nodes[::-1], self.steps[::-1], strict=True):
            passed = step.T.dot(sums.take(node.own, axis=0))
            passed[: len(node.inherited)] += sums.take(node.boundary, axis=0)
            sums[node.front] = passed
        return self.from_normals(sums.T)

    def covariances(self) -> Iterator[Array]:
        """The covariance of each node's front (Takahashi, Fagan and Chin 1973)."""
        path = [(-1, np.zeros((0, 0)))]
        for at, (node, step) in enumerate(zip(self.nodes, self.steps, strict=True)):
            while path[-1][0] != node.parent:
                path.pop()
            known, covariance = len(node.inherited), np.empty((len(node.front),) * 2)
            covariance[:known, :known] = path[-1][1].take(node.inherited, axis=0).take(node.inherited, axis=1)
            across = step[:, :known] @ covariance[:known, :known]
            covariance[known:, :known], covariance[:known, known:] = across, across.T
            covariance[known:, known:] = np.hstack([across, step[:, known:]]) @ step.T
            path.append((at, covariance))
            yield covariance

    def variances(self) -> Array:
        variances = np.empty(sum(map(len, self.steps)))
        for node, covariance in zip(self.nodes, self.covariances(), strict=True):
            variances[node.front] = covariance.diagonal()
        return variances


def inverse_factor(matrix: Array) -> Array:
    """L⁻¹, where LLᵀ is the matrix. LAPACK is called as it is, since the matrices are many and small."""
    factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True)
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    inverse: Array = scipy.linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    return inverse
