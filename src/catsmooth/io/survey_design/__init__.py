"""Reading strata, clusters, replicate weights and sampling fractions."""
