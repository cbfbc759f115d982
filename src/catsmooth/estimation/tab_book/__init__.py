"""Tab books: each survey question cross-tabulated against a banner, with significance letters."""
