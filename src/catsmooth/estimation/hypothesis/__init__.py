"""Permutation and wild bootstrap tests of independence, based on kernel statistics.

Each row has two *sides*, which are sets of columns, and the null hypothesis is that they are
independent within strata. A two-sample test is the case where the second side is the sample
indicator. A *first cell* is a distinct value of the stratum and the first side, and a *second cell*
is a distinct value of the second side. docs/methods/tests.md describes the method.
"""
