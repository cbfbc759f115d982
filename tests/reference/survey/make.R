# Writes a synthetic survey, and the shares and standard errors that R's survey package gives.
# Run it in this folder.
suppressMessages(library(survey))
options(survey.lonely.psu = "adjust")
set.seed(1)
psus <- c(2, 2, 3, 5)
rows <- data.frame(stratum = rep(rep(seq_along(psus), psus), each = 8),
                   psu = rep(sequence(psus), each = 8))
n <- nrow(rows)
rows$group <- ifelse(rows$psu == 1 & runif(n) < 0.5, "c", sample(c("a", "b"), n, TRUE))
rows$answer <- sample(c("maybe", "no", "yes"), n, TRUE)
rows$answer[rows$stratum == 4 & rows$psu == 2] <- NA
rows$weight <- sample(c(1, 2, 3.5, 10), n, TRUE)
rows$lonely <- ifelse(rows$stratum == 4 & rows$psu == 5, 5, rows$stratum)
full <- svydesign(~psu, strata = ~stratum, weights = ~weight, data = rows, nest = TRUE)
jackknife <- as.svrepdesign(full, type = "JKn", mse = TRUE)
designs <- list(
  weights = svydesign(~1, weights = ~weight, data = rows),
  strata = svydesign(~1, strata = ~stratum, weights = ~weight, data = rows),
  clusters = svydesign(~psu, weights = ~weight, data = rows),
  both = full,
  lonely = svydesign(~psu, strata = ~lonely, weights = ~weight, data = rows, nest = TRUE),
  replicates = jackknife
)
results <- do.call(rbind, lapply(names(designs), function(name) {
  do.call(rbind, lapply(c("a", "b", "c"), function(level) {
    found <- svymean(~answer, subset(designs[[name]], group == level), na.rm = TRUE)
    data.frame(design = name, share = coef(found), error = SE(found), df = degf(designs[[name]]))
  }))
}))
replicates <- weights(jackknife, "analysis")
colnames(replicates) <- paste0("rep", seq_len(ncol(replicates)))
write.csv(cbind(rows, replicates), "rows.csv", row.names = FALSE, quote = FALSE, na = "")
write.csv(results, "shares.csv", row.names = FALSE, quote = FALSE)
