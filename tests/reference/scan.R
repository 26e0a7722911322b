# Writes scan.json. Run it in this folder: Rscript scan.R
set.seed(4)
n <- 800
x <- round(rnorm(n), 2)
frequencies <- rep(c(0.01, 0.02, 0.05, 0.2), 4)
G <- sapply(frequencies, function(f) rbinom(n, 2, f))
y <- rbinom(n, 1, plogis(-3.5 + 0.5 * x + G[, 1:8] %*% c(3, 2, 1.5, 1, 2, 1.5, -1, -1)))
tests <- SPAtest::ScoreTest_SPA(t(G), y, x, method = "SPA", minmac = 1)
result <- list(
  x = x, y = y, G = apply(G, 2, paste, collapse = ""),
  saddlepoint = tests$p.value, normal = tests$p.value.NA, SPAtest = as.character(packageVersion("SPAtest"))
)
writeLines(jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(10)), "scan.json")
