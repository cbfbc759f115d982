# Writes the estimates and standard errors that R's survey package gives with fpc=, for rows.csv.
# Run it in this directory.
suppressMessages(library(survey))
options(survey.lonely.psu = "adjust")
rows <- read.csv("rows.csv", na.strings = "")
rows$people <- c(40, 100, 24, 1000)[rows$stratum]
rows$psu_count <- c(4, 2, 30, 8)[rows$stratum]
rows$fraction <- c(0.5, 0.1, 0.9, 0.25)[rows$stratum]
rows$lonely_count <- c(4, 2, 30, 8, 3)[rows$lonely]
designs <- list(
  number = svydesign(~1, weights = ~weight, fpc = rep(400, nrow(rows)), data = rows),
  strata = svydesign(~1, strata = ~stratum, weights = ~weight, fpc = ~people, data = rows),
  fractions = svydesign(~1, strata = ~stratum, weights = ~weight, fpc = ~fraction, data = rows),
  unweighted = svydesign(~1, strata = ~stratum, fpc = ~people, data = rows),
  clusters = svydesign(~psu, weights = ~weight, fpc = rep(0.25, nrow(rows)), data = rows),
  both = svydesign(~psu, strata = ~stratum, weights = ~weight, fpc = ~psu_count, data = rows,
                   nest = TRUE),
  lonely = svydesign(~psu, strata = ~lonely, weights = ~weight, fpc = ~lonely_count, data = rows,
                     nest = TRUE)
)
results <- do.call(rbind, lapply(names(designs), function(name) {
  do.call(rbind, lapply(c("a", "b", "c"), function(level) {
    domain <- subset(designs[[name]], group == level)
    proportion <- svymean(~answer, domain, na.rm = TRUE)
    total <- svytotal(~answer, domain, na.rm = TRUE)
    data.frame(design = name, proportion = coef(proportion), error = SE(proportion),
               total = coef(total), total_error = SE(total))
  }))
}))
write.csv(results, "fpc.csv", row.names = FALSE, quote = FALSE)
