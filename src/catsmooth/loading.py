"""Loading of saved estimates, classifiers and regressors."""

import os
from collections.abc import Callable, Container
from typing import Any

from catsmooth.api.estimate import Estimate
from catsmooth.api.serialization import MODEL_KINDS
from catsmooth.errors import ModelFileError
from catsmooth.io.model_files.archive import StateDict, read_model_file, translate_corruption_errors
lazy from catsmooth.sklearn import KernelClassifier, KernelRegressor

# An `Estimate`, `KernelClassifier` or `KernelRegressor`. Only the file determines which, so a union
# would force every caller to narrow the type.
type LoadedModel = Any

# The lambdas defer importing scikit-learn, which is slow, until a file holds a predictor.
_DESERIALIZERS: dict[str, Callable[[StateDict], object]] = {
    "estimate": Estimate.from_dict,
    "classifier": lambda record: KernelClassifier.from_dict(record),
    "regressor": lambda record: KernelRegressor.from_dict(record),
}
_SUPPORTED_KINDS: dict[str, Container[str]] = {
    "estimate": MODEL_KINDS,
    "classifier": ("densities", "combined", "conditional"),
    "regressor": ("combined", "local", "conditional"),
}


def load(path: str | os.PathLike[str]) -> LoadedModel:
    """Load a model that `save` or `catsmooth fit` wrote. Loading never executes code in the file.

    Args:
        path: The model file.

    Returns:
        The `Estimate`, `KernelClassifier` or `KernelRegressor` that was saved.

    Raises:
        CatsmoothError: If the file is missing, corrupt, not a model file, or from a newer version
            of catsmooth.

    >>> import tempfile
    >>> import catsmooth as cs
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     cs.fit({"pet": ["cat", "dog", "cat"]}).save(f"{directory}/pets.model")
    ...     cs.load(f"{directory}/pets.model").levels
    {'pet': ['cat', 'dog']}
    """
    record = read_model_file(path)
    with translate_corruption_errors(path):
        if record["type"] in _DESERIALIZERS and record["kind"] in _SUPPORTED_KINDS[record["type"]]:
            return _DESERIALIZERS[record["type"]](record)
    raise ModelFileError(
        f"{os.fspath(path)} holds a kind of model that this catsmooth does not know. "
        "Upgrade catsmooth."
    )
