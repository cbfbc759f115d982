"""A damped Newton method on `[0, 1]^p` that advances several starts in one batch.

It is for problems that take a few milliseconds. SciPy's L-BFGS-B is about as fast on them from a
single start, but importing `scipy.optimize` takes about 0.25 s, and it cannot batch starts. Here
one call of the objective gives the gradient and a finite-difference Hessian for every start.

The search runs on angles, with `fraction = sin(angle)^2`, which turns the bounds into smooth
stationary points.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats
from catsmooth.density.kernel.selection.criteria import ROUNDING_TOLERANCE

_MAX_STEPS = 100


class _NewtonIterates(NamedTuple):
    """The current iterate of each start.

    Attributes:
        angles: The positions, `(B, p)`.
        value: The objective, `(B,)`.
        gradients: The gradients in the fractions, at the position and then at one finite-difference
            offset per angle, `(B, 1 + p, p)`.
        radius: The trust radius along each eigenvector of the Hessian, `(B, 1)`.
    """

    angles: Floats
    value: Floats
    gradients: Floats
    radius: Floats

    def select(self, mask: Bools) -> _NewtonIterates:
        """Return the iterates where `mask` is true."""
        return _NewtonIterates(*(field[mask] for field in self))

    def compute_newton_step(self, spacing: float) -> tuple[Floats, Floats]:
        """Return the next angles, and the first-order predicted decrease in the objective."""
        gradient = self.gradients[:, 0]
        # `jacobian` is d fraction / d angle.
        jacobian = np.sin(2 * self.angles)
        half_hessian = (self.gradients[:, 1:] - self.gradients[:, :1]) * (
            jacobian[:, None] / (2 * spacing)
        )
        # Replace the curvature of the sine transform by the curvature whose Newton step would end
        # exactly on the downhill bound.
        diagonal = 2 * gradient * ((gradient > 0) - np.sin(self.angles) ** 2)
        hessian = (
            half_hessian
            + half_hessian.swapaxes(1, 2)
            + diagonal[:, None] * np.eye(gradient.shape[1])
        )
        curvature, eigenvectors = np.linalg.eigh(hessian)
        derivative = ((gradient * jacobian)[:, None] @ eigenvectors)[:, 0]
        # Absolute eigenvalues repel from saddle points, and the damping bounds the step by
        # `radius`.
        step_lengths = derivative / (np.abs(curvature) + np.abs(derivative) / self.radius + 1e-30)
        return self.angles - (eigenvectors @ step_lengths[..., None])[..., 0], np.vecdot(
            derivative, step_lengths
        )

    def advance(self, trial: _NewtonIterates) -> _NewtonIterates:
        """Return `trial` where it is no worse, and elsewhere `self` with a smaller radius."""
        rejected_mask = ~(trial.value <= self.value + ROUNDING_TOLERANCE * np.abs(self.value))
        if not rejected_mask.any():
            return trial._replace(radius=np.minimum(2 * self.radius, 1))
        step_size = np.abs(trial.angles - self.angles).max(axis=1, keepdims=True)
        unchanged = self._replace(radius=np.minimum(step_size, self.radius) / 3 + 1e-300)
        updated = _NewtonIterates(*(field.copy() for field in trial))
        for field, old in zip(updated, unchanged, strict=True):
            field[rejected_mask] = old[rejected_mask]
        return updated


def minimize_by_newton(
    function: Callable[[Floats], tuple[Floats, Floats]],
    starts: Floats,
    scale: float,
    tolerance: float,
) -> tuple[Floats, float]:
    """Return the lowest local minimizer reached from the `starts` `(B, p)`, and its value.

    Args:
        function: Maps fractions `(B, p)` to values `(B,)` and gradients `(B, p)`.
        scale: The order of magnitude of the smallest fractions that matter.
        tolerance: A start stops when its predicted decrease is below this.
    """
    dimension, spacing = starts.shape[1], 1e-6 * scale**0.5
    offsets = spacing * np.eye(dimension + 1, dimension, k=-1)

    def evaluate(angles: Floats, radius: Floats) -> _NewtonIterates:
        values, gradients = function(
            _to_fractions((angles[:, None] + offsets).reshape(-1, dimension))
        )
        return _NewtonIterates(
            angles,
            values[:: dimension + 1],
            gradients.reshape(-1, dimension + 1, dimension),
            radius,
        )

    points = evaluate(np.arcsin(np.sqrt(starts)), np.full((len(starts), 1), 0.5))
    finished: list[_NewtonIterates] = []
    for _ in range(_MAX_STEPS - 1):
        angles, predicted_decrease = points.compute_newton_step(spacing)
        active_mask = predicted_decrease > tolerance
        if not active_mask.any():
            break
        if not active_mask.all():
            finished.append(points.select(~active_mask))
            points = points.select(active_mask)
            angles = angles[active_mask]
        points = points.advance(evaluate(angles, points.radius))
    final_points = _NewtonIterates(*map(np.concatenate, zip(*finished, points, strict=True)))
    values = np.fmin(final_points.value, np.inf)  # NaN counts as infinite.
    return _to_fractions(final_points.angles[values.argmin()]), float(values.min())


def _to_fractions(angles: Floats) -> Floats:
    return np.sin(angles) ** 2 + 1e-30
