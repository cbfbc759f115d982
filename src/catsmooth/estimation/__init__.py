"""Subgroup (small-area) estimation, and the results that report it.

A *query* asks for one quantity, such as a proportion or a mean, in each of some subgroups. It is
answered by a direct (design-based) estimate and by a smoothed estimate from a multilevel model. In
reading order:

- `queries` turns column names and levels into a selection of subgroups and outcomes.
- `direct` has the Hájek and Horvitz-Thompson estimators and their design variances.
- `model_based` has multilevel regression and poststratification.
- `uncertainty` has the delta method and the interval formulas.
- `estimands` combines these into tables, means, contrasts, quantiles, totals and rates.
- `results` presents them as arrays, text and data frames.

`surprises` finds outlying cells, `tab_book` builds banner tables, and `hypothesis` has the
two-sample and independence tests. docs/methods/tables.md describes the model.
"""
