# Writes absorbed.json, with a simulated panel of trade. Run it in this folder: Rscript absorbed.R
library(fixest)
set.seed(7)
d <- subset(expand.grid(exporter = 1:12, importer = 1:12, year = 2001:2006), exporter != importer)
d <- d[runif(nrow(d)) < 0.9, ]
d$pair <- 100 * d$exporter + d$importer
effect <- function(labels, sd) rnorm(length(unique(labels)), sd = sd)[match(labels, unique(labels))]
d$rta <- 1 * (d$year > 2003 + effect(d$pair, 2))
d$tariff <- round(rexp(nrow(d)), 2)
d$w <- sample(1:3, nrow(d), TRUE)
eta <- 3 + 0.4 * d$rta - 0.2 * d$tariff + effect(d$pair, 0.8) +
  effect(paste(d$exporter, d$year), 0.4) + effect(paste(d$importer, d$year), 0.4)
d$trade <- rpois(nrow(d), exp(eta) * rgamma(nrow(d), 8, 8))
d$value <- round(exp(eta) * rgamma(nrow(d), 8, 8), 2)

model <- function(y) as.formula(paste(y, "~ rta + tariff | exporter^year + importer^year + pair"))
fitted_by <- function(y, family, ...) {
  fit <- feglm(model(y), d, family, ..., glm.tol = 3e-13, fixef.tol = 1e-11, glm.iter = 100)
  errors <- function(vcov) unname(se(fit, vcov = vcov, ssc = ssc(K.adj = FALSE, G.df = "conventional")))
  list(
    params = unname(coef(fit)), deviance = deviance(fit), first_means = head(fitted(fit)),
    by_pair = errors(~pair), by_both = errors(~ exporter + importer), unscaled = sqrt(unname(diag(solve(fit$hessian)) / fit$dispersion))
  )
}
result <- list(
  data = as.list(d), fixest = as.character(packageVersion("fixest")),
  poisson = fitted_by("trade", poisson()), weighted = fitted_by("trade", poisson(), weights = ~w),
  gamma = fitted_by("value", Gamma("log"))
)
writeLines(jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(10)), "absorbed.json")
