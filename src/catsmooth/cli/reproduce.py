"""The `reproduce` command."""

from typing import Annotated

from cyclopts import Parameter

from catsmooth.cli.options import Seed
from catsmooth.cli.output import print_message
lazy from catsmooth.reproduce import reproduce as run_checks


def run_reproduce(*, output: Annotated[str, Parameter(alias="-o")], seed: Seed = 0) -> int:
    """Check the theorems of Grund (1993) and Grund and Hall (1993), and write an HTML report.

    The exit status is 1 if any check fails.

    ```
    catsmooth reproduce -o reproduction
    ```

    Args:
        output: The directory to write the report in.
    """
    result = run_checks(output, seed=seed)
    failed_checks = [check for check in result.checks if not check.passed]
    for check in failed_checks:
        print_message(f"Failed: {check}")
    print_message(
        f"{len(result.checks) - len(failed_checks)} of {len(result.checks)} checks passed."
    )
    print(result.path)
    return 0 if result.passed else 1
