# Writes synthetic cells, and the linear predictors and standard errors that lme4 gives for them at
# fixed variances. Run it in this directory.
suppressMessages(library(lme4))
set.seed(1)
variances <- c(cell = 0.08, area = 0.3, group = 0.15)

simulate_cells <- function(area_count) {
  cells <- expand.grid(area = seq_len(area_count) - 1, group = 0:3)
  cells <- cells[runif(nrow(cells)) < 0.85, ]
  n <- nrow(cells)
  cells$x <- sample(seq(-1, 1, length.out = area_count))[cells$area + 1]
  predictor <- -0.5 + 0.6 * cells$x + rnorm(area_count, 0, 0.5)[cells$area + 1] +
    rnorm(4, 0, 0.4)[cells$group + 1] + rnorm(n, 0, 0.3)
  cells$size <- sample(2:30, n, TRUE)
  cells$successes <- rbinom(n, cells$size, plogis(predictor))
  cells$events <- rpois(n, cells$size * exp(predictor))
  cells$mean <- round(rnorm(n, predictor, 1 / sqrt(cells$size)), 3)
  rownames(cells) <- NULL
  cells
}

# With nAGQ = 0, the fixed and random effects are at their joint mode.
fit_at_fixed_variances <- function(cells, family) {
  cells$cell <- seq_len(nrow(cells))
  terms <- ~ x + (1 | cell) + (1 | area) + (1 | group)
  if (family == "gaussian") {
    control <- lmerControl(check.nobs.vs.nlev = "ignore", check.nobs.vs.nRE = "ignore")
    parsed <- lFormula(update(terms, mean ~ .), cells, weights = size, control = control)
    deviance <- do.call(mkLmerDevfun, parsed)
  } else {
    response <- switch(family, binomial = cbind(successes, size - successes) ~ .,
                       poisson = events ~ . + offset(log(size)))
    parsed <- glFormula(update(terms, response), cells, family = family)
    deviance <- do.call(mkGlmerDevfun,
                        c(parsed, list(nAGQ = 0L, control = glmerControl(tolPwrss = 1e-13))))
  }
  # The second call starts at the mode, so that the factorization has the weights of the mode.
  for (call_index in 1:2) deviance(unname(sqrt(variances[names(parsed$reTrms$cnms)])))
  state <- environment(deviance)$pp
  random <- solve(state$L(), solve(state$L(), state$Lambdat %*% state$Zt, system = "P"),
                  system = "L")
  fixed <- solve(t(state$RX()), t(state$X) - as.matrix(crossprod(state$RZX, random)))
  list(predictor = state$linPred(1),
       standard_error = unname(sqrt(colSums(as.matrix(random)^2) + colSums(fixed^2))))
}

cases <- lapply(c(no_block = 8, block = 20), function(area_count) {
  cells <- simulate_cells(area_count)
  c(list(cells = as.list(cells)[names(cells)]),
    sapply(c("binomial", "poisson", "gaussian"), fit_at_fixed_variances, cells = cells,
           simplify = FALSE))
})
jsonlite::write_json(list(lme4 = as.character(packageVersion("lme4")),
                          variances = as.list(variances), cases = cases),
                     "values.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
