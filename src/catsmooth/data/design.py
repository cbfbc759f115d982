"""The sampling design of a survey: strata, clusters and replicate weights."""

from dataclasses import dataclass, replace

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.data.distinct import group_by_keys

# The tolerance that R's `survey::degf` passes to `qr`.
_RANK_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """A survey design, with one entry for each input row or for each observation group.

    The primary sampling units (PSUs) are the clusters, or the observations if there are no
    clusters. The field names are keys of the model file format.

    Attributes:
        stratum: The zero-based stratum index of each entry.
        cluster: The cluster index of each entry, unique across strata. None if observations were
            sampled individually.
        sizes: The number of PSUs sampled in each stratum. PSUs that have no entry still count, so
            a subset of the entries is analyzed as a domain of the full sample.
        replicates: `(entry_count, replicate_count)` ratios of replicate weight to full weight.
        scales: The multiplier of each replicate's squared deviation in a variance estimate.
        sampling_fractions: The fraction of each stratum's PSUs that was sampled. None if there is
            no finite population correction.
        replicate_rank: The rank of the whole sample's replicate weights. It is stored because
            merging entries can lower the rank of `replicates`. None means full rank.
    """

    stratum: Ints
    cluster: Ints | None
    sizes: Floats
    replicates: Floats | None = None
    scales: Floats | None = None
    sampling_fractions: Floats | None = None
    replicate_rank: int | None = None

    @property
    def degrees_of_freedom(self) -> float:
        """PSUs minus strata, or the rank of the replicate weights minus 1, as in R's `degf`."""
        if self.scales is not None:
            return max((self.replicate_rank or len(self.scales)) - 1.0, 1.0)
        return float(self.sizes.sum() - len(self.sizes))

    @property
    def merge_key(self) -> Ints:
        """A key that is equal for entries with the same stratum, cluster and replicate ratios.

        Only entries with equal keys may be merged.
        """
        key = self.stratum if self.cluster is None else self.cluster
        if self.replicates is None:
            return key
        # A random projection hashes the rows of `replicates`, with negligible risk of collision.
        direction = np.random.default_rng(0).random(self.replicates.shape[1])
        projections = (self.replicates * direction).sum(axis=1).round(10)
        return group_by_keys(key, projections)[1]

    def take(self, index: Ints | Bools) -> SurveyDesign:
        """Return the design of the entries that an index array or a mask selects."""
        return replace(
            self,
            stratum=self.stratum[index],
            cluster=None if self.cluster is None else self.cluster[index],
            replicates=None if self.replicates is None else self.replicates[index],
        )


def compute_effective_size(weight_sum: float, squared_weight_sum: float) -> float:
    """Return Kish's effective sample size, `(sum w)^2 / sum w^2`.

    >>> compute_effective_size(1 + 1 + 4, 1 + 1 + 16)
    2.0
    """
    return float(weight_sum**2 / squared_weight_sum)


def compute_replicate_rank(replicate_weights: Floats) -> int:
    """Return the rank of `(row_count, replicate_count)` weights, by the criterion of R's `qr`.

    A column is dependent if its residual on the earlier columns is under 1e-5 of its norm. The
    squared residual norms are the pivots of a Cholesky factorization of the Gram matrix.

    >>> compute_replicate_rank(np.array([[2.0, 0.0, 1.0], [0.0, 2.0, 1.0], [1.0, 1.0, 1.0]]))
    2
    """
    scaled = replicate_weights / (np.abs(replicate_weights).max(initial=0) or 1)
    gram = scaled.T @ scaled
    cholesky, rank = np.zeros(gram.shape), 0
    for column in range(len(gram)):
        residual = gram[column] - cholesky[:rank, column] @ cholesky[:rank]
        if residual[column] > _RANK_TOLERANCE**2 * gram[column, column]:
            cholesky[rank] = residual / np.sqrt(residual[column])
            rank += 1
    return rank
