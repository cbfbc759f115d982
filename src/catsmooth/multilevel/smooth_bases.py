"""Eigenvectors and eigenvalues of smooth covariances between the levels of a variable.

Each function returns `(vectors, values)`. The vectors are columns with an entry for each level and
a mean square of one, and the values sum to one, so `vectors diag(values) vectors'` is a covariance
whose mean variance is one.
"""

import numpy as np
lazy from scipy.sparse import csr_array, diags_array
lazy from scipy.sparse.csgraph import connected_components, laplacian
lazy from scipy.sparse.linalg import splu

from catsmooth.arrays import Floats, Ints

_MIN_RELATIVE_EIGENVALUE = 1e-10
_SUBSPACE_ITERATIONS = 2


def compute_matern_basis(
    points: Floats, length_scale: float, max_rank: int, *, remove_line: bool
) -> tuple[Floats, Floats]:
    """Return the leading eigenpairs of a Matern covariance with smoothness 3/2.

    It is `(1 + d) exp(-d)` at `d = distance / length_scale`, less its constant part. With many
    points it is Nystrom's approximation from a subset that covers them evenly.

    Args:
        points: `(level_count, dimension)`.
        remove_line: Also remove the part that is linear in the points.
    """
    knots = _select_knots(points, 2 * max_rank + 8)
    distances = np.sqrt(sum((axis[:, None] - axis[knots]) ** 2 for axis in points.T)) / length_scale
    covariance = (1 + distances) * np.exp(-distances)
    values, vectors = np.linalg.eigh(covariance[knots])
    positive = values > _MIN_RELATIVE_EIGENVALUE * values[-1]
    features = covariance @ (vectors[:, positive] / np.sqrt(values[positive]))
    features -= features.mean(axis=0)
    if remove_line:
        line = np.linalg.qr(points - points.mean(axis=0))[0]
        features -= line @ (line.T @ features)
    return _decompose(features, max_rank)


def compute_autoregressive_basis(
    neighbors: Ints, level_count: int, max_rank: int
) -> tuple[Floats, Floats]:
    """Return the leading eigenpairs of an intrinsic autoregression on a graph, scaled as in BYM2.

    Its covariance is the pseudo-inverse of the graph's Laplacian. Each connected component also has
    a mean of its own, with the mean variance of the rest. An island's vectors are zero, so it
    keeps its independent effect. Past `max_rank` levels, subspace iteration finds the eigenpairs.

    Args:
        neighbors: `(pair_count, 2)` distinct pairs of levels.
    """
    shape = level_count, level_count
    adjacency = csr_array((np.ones(len(neighbors)), tuple(neighbors.T)), shape)
    precision = csr_array(laplacian(adjacency + adjacency.T))
    component = connected_components(adjacency, directed=False)[1]
    membership = csr_array((np.ones(level_count), (np.arange(level_count), component)))
    sizes = np.bincount(component)

    def center(values: Floats) -> Floats:
        """Return `values` less the mean of each level's connected component."""
        return values - ((membership.T @ values) / sizes[:, None])[component]

    # Grounding one level of each component makes the Laplacian invertible, and centering the
    # solution of a centered right-hand side then gives the pseudo-inverse's.
    ground = np.zeros(level_count)
    ground[np.unique(component, return_index=True)[1]] = 1
    factor = splu((precision + diags_array(ground)).tocsc(), permc_spec="MMD_AT_PLUS_A")
    if level_count <= 2 * max_rank:
        subspace: Floats = np.eye(level_count)
    else:
        subspace = np.random.default_rng(0).standard_normal((level_count, max_rank + 16))
        for _ in range(_SUBSPACE_ITERATIONS):
            subspace = _decompose(center(factor.solve(center(subspace))), level_count)[0]
        subspace /= np.sqrt(level_count)
    values, vectors = np.linalg.eigh(subspace.T @ center(factor.solve(center(subspace))))
    features = subspace @ (vectors * np.sqrt(np.maximum(values, 0)))
    largest = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes > 1), max_rank // 4)]
    means = (component[:, None] == largest) * np.sqrt(values.sum() / level_count)
    return _decompose(np.hstack([features, means - means.mean(axis=0)]), max_rank)


def _select_knots(points: Floats, max_count: int) -> Ints:
    """Return indices of points, each the farthest from those before it."""
    if len(points) <= max_count:
        return np.arange(len(points))
    distances = ((points - points.mean(axis=0)) ** 2).sum(axis=1)
    knots: list[int] = []
    while len(knots) < max_count and distances.max() > 0:
        knots.append(int(distances.argmax()))
        to_knot = ((points - points[knots[-1]]) ** 2).sum(axis=1)
        distances = np.minimum(distances, to_knot) if len(knots) > 1 else to_knot
    return np.array(knots)


def _decompose(features: Floats, max_rank: int) -> tuple[Floats, Floats]:
    """Return the leading eigenpairs of `features features'`."""
    values, vectors = np.linalg.eigh(features.T @ features)
    rank = min(max_rank, np.count_nonzero(values > _MIN_RELATIVE_EIGENVALUE * max(values[-1], 1)))
    values, vectors = values[::-1][:rank], vectors[:, ::-1][:, :rank]
    return features @ (vectors * np.sqrt(len(features) / values)), values / values.sum()
