"""The autoregressive model, which is the default joint model for high-dimensional data.

It is an ensemble of NADE-like networks. Each network takes the variables in its own order and
predicts each variable from the earlier ones. The entry point is `model.py`, and
docs/methods/wide-data.md describes the method. The other modules work on `TrainingRows`, whose
variables and levels are in canonical order.

Terms used throughout the package:

- A *block* is one variable, or several variables that structural zeros link. Its *states* are the
  possible combinations of their levels.
- A *high-cardinality variable* is an unordered variable with too many levels to be a block.
- A *node* is a block or a high-cardinality variable. Nodes are numbered with the blocks first.
- A *step* is the position of a block in the autoregressive order of one network.
- An *observation group* is a set of observations with the same row, weight and cluster.

Array shapes use `q` for the number of rows, `G` for the blocks of one `BlockGroup`, `T` for the
states of a block, `r` for the features of a block, and `R` for the features of all blocks.
"""
