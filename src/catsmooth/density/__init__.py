"""Joint probability models of the rows, with one subpackage for each model family."""
