# Writes joint.json and data/losses.csv. Run it in this folder, after make.R: Rscript joint.R
suppressPackageStartupMessages(library(glmmTMB))

read <- function(path) read.csv(path, stringsAsFactors = TRUE)
chemists <- read("../../glmjax/datasets/biochemists.csv")
stays <- read("../../glmjax/datasets/medpar.csv")
yields <- read("data/gasoline.csv")
pupils <- read("data/quine.csv")
cherries <- read("data/trees.csv")
set.seed(1)
losses <- data.frame(x = round(rnorm(300), 2))
losses$y <- round(mgcv::rTweedie(exp(0.5 + 0.6 * losses$x), 1.4, 2), 4)
write.csv(losses, "data/losses.csv", row.names = FALSE, quote = FALSE)
homes <- read("data/housing.csv")
homes$sat <- factor(homes$sat, c("Low", "Medium", "High"), ordered = TRUE)

# glmmTMB stops at about five digits, so take Newton steps with its exact gradient.
# `factor` turns its dispersion predictor into glmjax's.
template <- function(formula, data, family, ..., factor = 1) {
  fit <- suppressWarnings(glmmTMB(formula, data, family, ...))
  theta <- fit$fit$par
  for (step in 1:4) {
    hessian <- numDeriv::jacobian(fit$obj$gr, theta)
    theta <- theta - solve(hessian, drop(fit$obj$gr(theta)))
  }
  scale <- ifelse(names(theta) == "betad", factor, 1)
  list(params = unname(theta * scale), bse = sqrt(diag(solve(hessian))) * abs(scale), llf = -as.numeric(fit$obj$fn(theta)))
}
result <- list(template = list(
  beta_logit = template(share ~ batch + temp, yields, beta_family(), dispformula = ~temp),
  beta_probit = template(share ~ temp, yields, beta_family("probit")),
  beta_cloglog = template(share ~ temp, yields, beta_family("cloglog")),
  inflated_poisson = template(art ~ fem + kid5 + ment, chemists, poisson, ziformula = ~ment),
  inflated_negative_binomial = template(art ~ fem + ment, chemists, nbinom2, ziformula = ~ment, factor = -1),
  hurdle_negative_binomial = template(art ~ fem + ment, chemists, truncated_nbinom2, ziformula = ~ kid5 + ment, factor = -1),
  truncated_negative_binomial = template(los ~ hmo + white, stays, truncated_nbinom2, factor = -1),
  alpha = template(days ~ eth + age, pupils, nbinom2, dispformula = ~ lrn + eth, factor = -1),
  gaussian = template(volume ~ girth, cherries, gaussian, dispformula = ~girth),
  gamma = template(volume ~ girth, cherries, Gamma("log"), dispformula = ~height, factor = -1)
))

result$ordinal <- lapply(c(logit = "logistic", probit = "probit", cloglog = "cloglog"), function(method) {
  fit <- MASS::polr(sat ~ infl + cont, homes, weights = freq, method = method, Hess = TRUE, control = list(reltol = 1e-15))
  list(
    params = unname(c(coef(fit), fit$zeta)), bse = unname(sqrt(diag(vcov(fit)))), llf = as.numeric(logLik(fit)),
    fitted = unname(fitted(fit)[1:4, ])
  )
})

inflated <- function(formula) pscl::zeroinfl(formula, chemists, reltol = 1e-15)
full <- inflated(art ~ fem + ment | ment)
smaller <- list(inflated(art ~ ment | ment), inflated(art ~ fem | ment), inflated(art ~ fem + ment | 1))
result$pscl <- list(
  fitted = unname(head(fitted(full))), pearson = unname(head(residuals(full, "pearson"))),
  drop1 = sapply(smaller, function(fit) 2 * as.numeric(logLik(full) - logLik(fit))),
  HC0 = unname(sqrt(diag(sandwich::sandwich(full)))),
  cluster = unname(sqrt(diag(sandwich::vcovCL(full, cluster = seq_len(nrow(chemists)) %% 20, type = "HC0"))))
)

weibull <- survival::survreg(survival::Surv(volume) ~ girth, cherries, control = list(rel.tolerance = 1e-13))
result$weibull <- list(
  coef = unname(coef(weibull)), scale = weibull$scale, log_scale_se = sqrt(vcov(weibull)[3, 3]), llf = weibull$loglik[2]
)

tweedie <- template(y ~ x, losses, tweedie())
power <- 1 + plogis(tail(tweedie$params, 1))
result$tweedie <- list(
  params = head(tweedie$params, 2), power = power, power_se = tail(tweedie$bse, 1) * (power - 1) * (2 - power), llf = tweedie$llf
)
result$alpha_se <- with(template(days ~ eth + age, pupils, nbinom2, factor = -1), exp(tail(params, 1)) * tail(bse, 1))

packages <- c("base", "glmmTMB", "MASS", "pscl", "sandwich", "survival")
result$versions <- lapply(setNames(nm = packages), function(name) as.character(packageVersion(name)))
writeLines(jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(12), pretty = TRUE), "joint.json")
