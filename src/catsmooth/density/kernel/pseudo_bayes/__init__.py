"""The pseudo-Bayes kernel, a mixture of the frequencies and the uniform distribution."""
