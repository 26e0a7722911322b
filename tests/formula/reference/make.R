# Writes figures.json: R's design matrices for natural splines and for booleans. Run it in this folder.
library(splines)
data <- data.frame(
  x = c(0.3, 1.1, 1.2, 2.9, 3, 3, 4.7, 6.2, 8.8, 9.5, 13, 21),
  a = c(TRUE, FALSE, FALSE, TRUE, TRUE, FALSE, TRUE, FALSE, FALSE, TRUE, TRUE, FALSE),
  g = rep(c("p", "q"), 6)
)
new <- data.frame(x = c(-5, 0.3, 2, 7.5, 21, 40), a = c(TRUE, FALSE), g = rep(c("p", "q"), each = 3))

# Each name is the formula as glmjax writes it.
formulas <- list(
  "0 + ns(x)" = ~ 0 + ns(x),
  "0 + ns(x, 2)" = ~ 0 + ns(x, 2),
  "0 + ns(x, 3)" = ~ 0 + ns(x, 3),
  "0 + ns(x, df=6)" = ~ 0 + ns(x, df = 6),
  "0 + ns(x, knots=[8, 2])" = ~ 0 + ns(x, knots = c(8, 2)),
  "0 + ns(x, 3, lower_bound=1, upper_bound=10)" = ~ 0 + ns(x, 3, Boundary.knots = c(1, 10)),
  "0 + ns(x, 4, include_intercept=True)" = ~ 0 + ns(x, 4, intercept = TRUE),
  "a * x" = ~ a * x,
  "0 + a" = ~ 0 + a,
  "0 + a + g" = ~ 0 + a + g,
  "a:x" = ~ a:x,
  "a / x" = ~ a / x,
  "a + a:g" = ~ a + a:g,
  "I(x > 3):x" = ~ I(x > 3):x
)
rows <- function(matrix) paste0("[", apply(matrix, 1, function(row) toString(sprintf("%.14g", row))), "]")
entries <- sapply(names(formulas), function(name) {
  fitted <- terms(model.frame(formulas[[name]], data))
  sprintf('  "%s": [%s]', name, toString(rows(model.matrix(fitted, new))))
})
writeLines(c("{", paste(entries, collapse = ",\n"), "}"), "figures.json")
