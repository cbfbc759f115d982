"""Draw the README's figure: one year's rates in the synthetic districts."""

from pathlib import Path

import catsmooth as cs

EXAMPLES_DIRECTORY = Path(__file__).parent


def main() -> None:
    geometry = EXAMPLES_DIRECTORY / "district_map.geojson"
    rates = cs.estimate_rates(
        EXAMPLES_DIRECTORY / "district_years.csv",
        events="cases",
        exposure="people",
        by=["district", "year"],
        per=100_000,
        neighbors={"district": geometry},
    )
    figure = rates.plot_map(geometry, where={"year": 2025})
    figure.savefig(
        EXAMPLES_DIRECTORY.parent / "docs/images/district-rates.png",
        dpi=90,
        metadata={"Software": None},
    )


if __name__ == "__main__":
    main()
