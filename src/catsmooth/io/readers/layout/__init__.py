"""Heuristics that detect the layout of a text file or a worksheet. They run in this order:

1. `dialect`: the delimiter and R's quoting conventions, from the first megabyte.
2. `header`: the titles, the header and the columns, from the first rows.
3. `subheader`: rows under the header that are not observations.
4. `footer`: footnotes and a final total row, from the last rows.
5. `crosstab`: whether the rows form a table of counts.

These functions receive rows and perform no I/O. An option of `DataFile` overrides each heuristic,
and an ambiguous file raises a `DataError` that names the option.
"""
