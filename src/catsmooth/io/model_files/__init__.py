"""The model file format, and serialization of observations, schemas and population totals."""
