"""Reading covariates, neighbors and coordinates of a variable's levels."""
