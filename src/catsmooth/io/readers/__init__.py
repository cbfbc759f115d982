"""Readers for CSV, TSV, JSON Lines, Parquet, Excel, SPSS, Stata and SAS files.

`formats` opens a `FileReader` for each file, and `reading` turns the readers into a `Source` or a
stream of batches. Text files and worksheets first have their table located by `layout`.
"""
