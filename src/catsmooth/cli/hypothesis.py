"""The commands `two-sample-test` and `independence-test`."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter

from catsmooth.cli import syntax
from catsmooth.cli.compute_options import ComputeOptions
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.options import Keywords, Output, RepeatedOption, Seed
from catsmooth.cli.output import check_outputs, print_message, write_rows
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.data.factors import factorize_objects, stack_factors
from catsmooth.errors import Option, OptionError
from catsmooth.estimation.hypothesis.results import (
    HypothesisTest,
    compute_independence_test,
    compute_two_sample_test,
)
from catsmooth.io.batches import Batch
from catsmooth.io.hypothesis.pairings import (
    PER_SAMPLE_OPTIONS,
    read_independence_pairing,
    read_two_sample_pairing,
)

File = Annotated[str, Parameter(help="A data file, a directory of them, or `-` for stdin.")]
Permutations = Annotated[
    int, Parameter(help="The number of permutations. More give a finer p-value and take longer.")
]


def run_two_sample_test(
    first: File,
    second: File,
    /,
    *,
    only_in: Literal["first", "second"] | None = None,
    permutations: Permutations = 999,
    seed: Seed = 0,
    output: Output = None,
    variable_options: VariableOptions = VariableOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    """Test whether two files come from the same distribution, and name the columns that differ.

    ```
    catsmooth two-sample-test 2024.csv 2025.csv
    catsmooth two-sample-test survey.csv synthetic.csv --weight w --only-in first
    ```

    Args:
        only_in: The only file that has the columns of --count, --weight, --strata and --clusters.
    """
    options = _build_test_keywords(variable_options)
    files = [file_options.open_files(first), file_options.open_files(second)]
    check_outputs([output], files)
    for name in PER_SAMPLE_OPTIONS if only_in else ():
        options[name] = (options[name], None) if only_in == "first" else (None, options[name])
    with compute_options.create_workers() as workers, workers.manage_job():
        pairing, notes = read_two_sample_pairing(files[0], files[1], options)
        result = compute_two_sample_test(
            pairing, notes, permutations, np.random.default_rng(seed), workers
        )
    _write_test_result(result, output)


def run_independence_test(
    file: File,
    a: str,
    b: str,
    /,
    *,
    given: RepeatedOption = (),
    permutations: Permutations = 999,
    seed: Seed = 0,
    output: Output = None,
    variable_options: VariableOptions = VariableOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    """Test whether some columns are independent of others.

    ```
    catsmooth independence-test survey.csv region renews
    catsmooth independence-test survey.csv region,satisfaction renews --given age
    ```

    Args:
        a: The first column, or several separated by commas.
        b: The second column, or several separated by commas.
        given: `A,B`: the columns to condition on.
    """
    options = _build_test_keywords(variable_options)
    data = file_options.open_files(file)
    if options.pop("columns"):
        raise OptionError("Name the columns after the file, not in ", Option("columns"), ".")
    check_outputs([output], [data])
    with compute_options.create_workers() as workers, workers.manage_job():
        a_names, b_names, given_names = map(syntax.parse_names, ([a], [b], given))
        pairing, notes = read_independence_pairing(data, a_names, b_names, given_names, options)
        result = compute_independence_test(
            pairing, notes, permutations, np.random.default_rng(seed), workers
        )
    _write_test_result(result, output)


def _build_test_keywords(variable_options: VariableOptions) -> Keywords:
    """Return the data options of a test, raising `OptionError` for those that tests lack."""
    options = variable_options.to_keywords()
    if options.pop("impossible"):
        raise OptionError("A test has no use for ", Option("impossible"), ". Leave it out.")
    if options.pop("fpc") is not None:
        raise OptionError("A permutation test cannot use ", Option("fpc"), ". Leave it out.")
    if options.pop("replicates"):
        raise OptionError(
            "A test cannot use ",
            Option("replicates"),
            ", which hide the clusters. Name those with ",
            Option("clusters"),
            ", or compare estimates and their intervals.",
        )
    return options


def _write_test_result(result: HypothesisTest, output: str | None) -> None:
    """Print the conclusion to standard error, and write the table of details."""
    print_message(result.headline())
    labels = {name: values for name, values in result.details.items() if isinstance(values, list)}
    numbers = {name: values for name, values in result.details.items() if name not in labels}
    row_count = len(numbers["pvalue"])
    # Every row repeats the overall p-value, so that a script can read it from the table.
    numbers["overall_pvalue"] = np.full(row_count, result.pvalue)
    factors = stack_factors(list(map(factorize_objects, labels.values())))
    batch = Batch(list(labels), factors, np.arange(row_count))
    write_rows([batch.append_numeric_columns(numbers)], output)
