# Writes rows.csv and values.json beside this file: Rscript make.R
suppressMessages(library(np))
options(np.messages = FALSE)
set.seed(1)
n <- 80
group <- sample(3, n, replace = TRUE)
rows <- data.frame(
  x1 = round(rnorm(n, 1.5 * group), 4),
  x2 = round(100 * exp(rnorm(n) / 2), 2),
  kind = factor(ifelse(runif(n) < 0.7, letters[group], sample(letters[1:3], n, replace = TRUE))),
  grade = ordered(sample(4, n, replace = TRUE))
)
rows$y <- with(rows, round(sin(x1) + x2 / 100 + as.integer(grade) / 3 + rnorm(n) / 3, 4))
write.csv(rows, "rows.csv", row.names = FALSE, quote = FALSE)
queries <- transform(rows[1:10, ], x1 = x1 + 0.25, x2 = x2 - 5)

numbers <- function(values) paste0("[", paste(sprintf("%.15g", values), collapse = ", "), "]")
case <- function(name, bandwidth, criterion, fitted) {
  sprintf('"%s": {"bandwidth": %s, "criterion": %.15g, "fitted": %s}',
          name, numbers(bandwidth), criterion, numbers(fitted))
}
density <- function(method) {
  bw <- npudensbw(dat = rows[1:3], bwmethod = method, nmulti = 10)
  case(method, bw$bw, bw$fval, fitted(npudens(bw, tdat = rows[1:3], edat = queries[1:3])))
}
regression <- function(type) {
  bw <- npregbw(xdat = rows[1:4], ydat = rows$y, regtype = type, nmulti = 10)
  case(type, bw$bw, bw$fval, fitted(npreg(bw, txdat = rows[1:4], tydat = rows$y, exdat = queries[1:4])))
}
conditional <- function(response, features) {
  bw <- npcdensbw(xdat = rows[features], ydat = rows[response], nmulti = 10)
  found <- npcdens(bw, txdat = rows[features], tydat = rows[response],
                   exdat = queries[features], eydat = queries[response])
  case(response, c(bw$xbw, bw$ybw), bw$fval, fitted(found))
}
cases <- c(
  sprintf('"origin": "Computed by make.R with np %s. Each criterion is at its minimum over 10 starts."',
          packageVersion("np")),
  density("cv.ml"), density("cv.ls"), regression("lc"), regression("ll"),
  conditional("y", c("x1", "x2", "kind")), conditional("kind", c("x1", "x2"))
)
writeLines(c("{", paste(cases, collapse = ",\n"), "}"), "values.json")
