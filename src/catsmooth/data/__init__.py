"""Encoded data: the schema of variables, the counted rows, numeric bins and the survey design."""
