"""The Gaussian product kernel for mixed data, as in R's np: densities and regression."""
