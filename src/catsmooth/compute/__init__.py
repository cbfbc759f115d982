"""Array-level algorithms for product kernels on categorical data, and parallel execution.

A kernel sum adds up the kernel over *source* (training) rows at each *query* row. `w` is a
bandwidth in [0, 1], `W` is the symmetric matrix of unnormalized weights, `Z` holds its column sums,
and `K = W / Z` is the kernel matrix. In gradient code, `d_x` or an *adjoint* is the derivative of
the criterion with respect to an intermediate value, as in reverse-mode differentiation.

Array shapes use these symbols:
    B: Bandwidth vectors, or simulated samples, that are evaluated together.
    m: Variables.
    t: Cells of the contingency table.
    u: Distinct source rows.
    q: Query rows.
    G, k, T: A `KernelFactor` has `G` blocks, each with `k` variables and `T` joint states.
"""
