"""Compare direct estimates and standard errors on NHANES with R's survey package. Needs Rscript."""

import io
from typing import Any

import numpy as np
import pandas as pd
from common import (
    format_duration,
    measure_seconds,
    parse_data_directory,
    print_header,
    print_row,
    run_rscript,
)

from catsmooth.estimation.direct.domain_proportions import (
    DomainProportions,
    estimate_domain_proportions,
)
from catsmooth.io.encoding.training import read_observations

GROUP_COLUMNS = ["race", "agecat", "RIAGENDR"]
SURVEY_SCRIPT = """
suppressMessages(library(survey))
rows <- read.csv(file("stdin"))
job <- function() {
  design <- svydesign(~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR, nest = TRUE, data = rows)
  svyby(~HI_CHOL, ~race + agecat + RIAGENDR, design, svymean, na.rm = TRUE)
}
result <- job()
result$seconds <- median(replicate(5, system.time(job())[["elapsed"]]))
result$version <- as.character(packageVersion("survey"))
write.csv(result, stdout(), row.names = FALSE)
"""


def estimate_proportions(frame: pd.DataFrame) -> DomainProportions:
    """Return the design-based proportion with high cholesterol in each subgroup."""
    design: dict[str, Any] = {"weights": "WTMEC2YR", "strata": "SDMVSTRA", "clusters": "SDMVPSU"}
    observations = read_observations(
        frame, columns=[*GROUP_COLUMNS, "HI_CHOL"], missing="drop", **design
    )
    cell_index: Any = np.ravel_multi_index(observations.codes.T, observations.schema.level_counts)
    return estimate_domain_proportions(
        observations, cell_index, observations.schema.cell_count // 2, 2
    )


def main() -> None:
    path = parse_data_directory(__doc__)[0] / "surveys" / "nhanes_cholesterol.csv.gz"
    frame = pd.read_csv(path)
    output = run_rscript(SURVEY_SCRIPT, frame)
    expected = pd.read_csv(io.StringIO(output)).sort_values(GROUP_COLUMNS)
    actual = estimate_proportions(frame)
    catsmooth_seconds = measure_seconds(lambda: estimate_proportions(frame))
    peer = f"survey {expected.version.iloc[0]}"
    print_header(
        "Subgroups",
        "Largest difference in a proportion",
        "in a standard error",
        "catsmooth",
        peer,
        "Ratio",
    )
    print_row(
        len(expected),
        f"{np.abs(actual.proportion[:, 1] - expected.HI_CHOL).max():.0e}",
        f"{np.abs(actual.standard_error[:, 1] - expected.se).max():.0e}",
        format_duration(catsmooth_seconds),
        format_duration(expected.seconds.iloc[0]),
        f"{expected.seconds.iloc[0] / catsmooth_seconds:.0f}x",
    )


if __name__ == "__main__":
    main()
