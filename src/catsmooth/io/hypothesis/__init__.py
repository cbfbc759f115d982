"""Reading the data of permutation tests."""
