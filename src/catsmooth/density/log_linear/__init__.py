"""The hierarchical log-linear model: the default joint model of an enumerable table."""
