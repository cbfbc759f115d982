# Writes a synthetic survey with numeric columns, and the means, totals, proportions and quantiles
# that R's survey package gives for it. Run it in this directory.
suppressMessages(library(survey))
set.seed(2)
psus <- c(4, 5, 6, 5)
rows <- data.frame(stratum = rep(rep(seq_along(psus), psus), each = 12),
                   psu = rep(seq_len(sum(psus)), each = 12))
n <- nrow(rows)
# Group "c" occurs in some clusters only, so it has fewer degrees of freedom.
rows$group <- ifelse(rows$psu %% 3 > 0 & runif(n) < 0.35, "c", sample(c("a", "b"), n, TRUE))
rows$answer <- sample(c("maybe", "no", "yes"), n, TRUE)
rows$income <- round(exp(rnorm(n, 7 + rnorm(sum(psus), 0, 0.2)[rows$psu], 0.5)), 2)
rows$visits <- rpois(n, 6)
rows$visits[rows$psu == 7 | runif(n) < 0.1] <- NA
rows$weight <- sample(c(4, 6, 10.5, 20), n, TRUE)
rows$people <- c(100, 600, 90, 5000)[rows$stratum]
rows$psu_count <- c(8, 50, 7, 20)[rows$stratum]
full <- svydesign(~psu, strata = ~stratum, weights = ~weight, data = rows)
jackknife <- as.svrepdesign(full, type = "JKn", mse = TRUE)
designs <- list(
  strata = svydesign(~1, strata = ~stratum, weights = ~weight, data = rows),
  clusters = svydesign(~psu, weights = ~weight, data = rows),
  both = full,
  number_fpc = svydesign(~1, weights = ~weight, fpc = rep(2000, n), data = rows),
  strata_fpc = svydesign(~1, strata = ~stratum, weights = ~weight, fpc = ~people, data = rows),
  both_fpc = svydesign(~psu, strata = ~stratum, weights = ~weight, fpc = ~psu_count, data = rows),
  replicates = jackknife,
  weights = svydesign(~1, weights = ~weight, data = rows)
)

# Returns the rows of the whole sample and then those of each group.
estimate_statistic <- function(design, statistic, formula, estimator, ...) {
  design <- design[complete.cases(design$variables[all.vars(formula)]), ]
  overall <- estimator(formula, design, ...)
  by_group <- svyby(formula, ~group, design, estimator, ...)
  levels <- c("a", "b", "c")
  degrees <- sapply(levels, function(level) degf(design[design$variables$group == level, ]))
  data.frame(statistic, group = c("all", levels), value = c(coef(overall), coef(by_group)),
             error = c(SE(overall), unlist(SE(by_group))), df = c(degf(design), degrees))
}
results <- do.call(rbind, lapply(names(designs), function(name) {
  estimate <- function(...) estimate_statistic(designs[[name]], ...)
  is_yes <- ~as.numeric(answer == "yes")
  cbind(design = name, rbind(
    estimate("proportion", is_yes, svymean),
    estimate("event_total", is_yes, svytotal),
    estimate("income_mean", ~income, svymean),
    estimate("visits_mean", ~visits, svymean),
    estimate("income_total", ~income, svytotal),
    estimate("visits_total", ~visits, svytotal),
    estimate("income_median", ~income, svyquantile, quantiles = 0.5),
    estimate("income_decile", ~income, svyquantile, quantiles = 0.9),
    # Where Woodruff's interval passes 0, the standard error is undefined.
    estimate("income_tail", ~income, svyquantile, quantiles = 0.04),
    estimate("visits_quartile", ~visits, svyquantile, quantiles = 0.25)
  ))
}))
replicates <- weights(jackknife, "analysis")
colnames(replicates) <- paste0("rep", seq_len(ncol(replicates)))
write.csv(cbind(rows, replicates), "direct_rows.csv", row.names = FALSE, quote = FALSE, na = "")
write.csv(results, "direct.csv", row.names = FALSE, quote = FALSE)
