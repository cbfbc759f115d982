"""Slow reference implementations, written from the definitions, to check the fast algorithms."""

import itertools

import numpy as np


def enumerate_cells(sizes):
    """Return every cell as a tuple of level codes, in row-major order."""
    return list(itertools.product(*map(range, sizes)))


def compute_distance(space, variable, first, second):
    """Return the custom, ordinal or Hamming distance between two levels of `variable`."""
    if variable in space.custom_distances:
        return space.custom_distances[variable][first, second]
    if max(first, second) < space.ordinal_level_counts[variable]:
        return abs(first - second)
    return int(first != second)


def is_possible(space, cell):
    """Return whether `cell` matches none of the structural zeros."""
    return not any(
        all(cell[variable] == level for variable, level in pattern)
        for pattern in space.structural_zeros
    )


def compute_cell_distances(space):
    """Return the distance in each variable between any two cells, `(variables, cells, cells)`."""
    codes, matrices = np.array(enumerate_cells(space.sizes)), []
    for variable, size in enumerate(space.sizes):
        by_level = [
            [compute_distance(space, variable, a, b) for b in range(size)] for a in range(size)
        ]
        matrices.append(np.array(by_level)[np.ix_(codes[:, variable], codes[:, variable])])
    return np.array(matrices, float)


def build_kernel_matrix(space, bandwidth, radius=None, base=None):
    """Return `A[x, y] = k(x | y)`, proportional to `base[x] * prod_v w_v ** d_v(x, y)`.

    An entry is 0 if `x` is a structural zero, or differs from `y` in more than `radius` variables.
    """
    grid = np.array(enumerate_cells(space.sizes))
    matrix = np.ones((len(grid), len(grid)))
    for w, distances in zip(bandwidth, compute_cell_distances(space), strict=True):
        matrix *= w**distances
    if radius is not None:
        matrix *= (grid[:, None] != grid).sum(axis=2) <= radius
    if base is not None:
        matrix *= np.asarray(base)[:, None]
    matrix[[not is_possible(space, cell) for cell in grid]] = 0
    return matrix / np.maximum(matrix.sum(axis=0), 1e-300)


def build_pseudo_bayes_matrix(space, w):
    """Return the kernel that mixes the identity with the uniform distribution, at weight `w`."""
    support_mask = np.array([is_possible(space, cell) for cell in enumerate_cells(space.sizes)])
    return (1 - w) * np.eye(len(support_mask)) + w * support_mask[:, None] / support_mask.sum()


def get_cell_indices(sizes, rows):
    """Return the flat cell index of each row of level codes."""
    return np.ravel_multi_index(tuple(np.asarray(rows).T), sizes)


def compute_estimate(matrix, observed, weights=None):
    """Return the kernel estimate of every cell, from the cell indices `observed`."""
    weights = np.ones(len(observed)) if weights is None else weights
    return matrix[:, observed] @ weights / weights.sum()


def compute_criterion(name, matrix, observed, weights=None):
    """Return the cross-validation criterion `name`, by refitting without each observation."""
    weights = np.ones(len(observed)) if weights is None else weights
    losses = []
    for index, cell in enumerate(observed):
        held_out = compute_estimate(matrix, np.delete(observed, index), np.delete(weights, index))
        if name == "likelihood":
            losses.append(-np.log(held_out[cell]) if held_out[cell] else np.inf)
        elif name == "least-squares":
            losses.append(
                (compute_estimate(matrix, observed, weights) ** 2).sum() - 2 * held_out[cell]
            )
        else:
            indicator = np.arange(len(held_out)) == cell
            losses.append(((held_out - indicator) ** 2).sum())
    return np.average(losses, weights=weights)


def compute_marginal(sizes, table, query):
    """Return the probability of the row `query`, summed over its variables with negative codes."""
    index = tuple(slice(None) if code < 0 else code for code in query)
    return table.reshape(sizes)[index].sum()


def compute_normal_density(differences, bandwidth):
    """Return the normal density with mean 0 and standard deviation `bandwidth`."""
    return np.exp(-0.5 * (differences / bandwidth) ** 2) / (bandwidth * np.sqrt(2 * np.pi))


def build_mixed_kernel_matrix(space, w, h, first, second, overlap=False):
    """Return `k(x | y)` between two sets of rows, each a pair `(cell indices, numbers)`.

    If `overlap` is true, return the integral of `k(. | x) k(. | y)` instead.
    """
    matrix = build_kernel_matrix(space, w)
    if overlap:
        matrix, h = matrix.T @ matrix, np.sqrt(2) * np.asarray(h)
    differences = first[1][:, None] - second[1]
    return matrix[np.ix_(first[0], second[0])] * compute_normal_density(differences, h).prod(axis=2)


def compute_held_out_means(kernel, weights):
    """Return the weighted mean of each row of `kernel`, without its diagonal entry."""
    return np.array(
        [
            np.average(np.delete(row, i), weights=np.delete(weights, i))
            for i, row in enumerate(kernel)
        ]
    )


def fit_local_polynomial(weights, x, y, point, degree):
    """Return the weighted least-squares constant (`degree` 0) or line (1) in `x`, at `point`."""
    design = np.column_stack([np.ones(len(y)), (x - point)[:, : x.shape[1] * degree]])
    root_weights = np.sqrt(weights / weights.max())
    return np.linalg.lstsq(root_weights[:, None] * design, root_weights * y, rcond=None)[0][0]
