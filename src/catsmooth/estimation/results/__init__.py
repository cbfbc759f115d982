"""Results as arrays, text and data frames."""
