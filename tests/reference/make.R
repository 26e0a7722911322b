# Writes data/*.csv and figures.json. Run it in this folder: Rscript make.R
suppressPackageStartupMessages({
  library(MASS)
  library(sandwich)
})

export <- function(name, frame, columns = names(frame)) {
  frame <- setNames(frame[columns], tolower(columns))
  path <- file.path("data", paste0(name, ".csv"))
  write.csv(frame, path, row.names = FALSE, quote = FALSE)
  read.csv(path)  # so that both languages sort the levels themselves
}
births <- export("birthwt", birthwt, c("low", "age", "lwt", "race", "smoke", "bwt"))
homes <- export("housing", housing)
sprays <- export("insectsprays", InsectSprays)
girls <- export("menarche", menarche)
pupils <- export("quine", quine)
cherries <- export("trees", trees)
looms <- export("warpbreaks", warpbreaks)
vessels <- subset(read.csv("../../glmjax/datasets/ships.csv"), service > 0)
stays <- read.csv("../../glmjax/datasets/medpar.csv")

tight <- glm.control(epsilon = 1e-14, maxit = 500)

# glm stops on the deviance and reports the weights of its last step but one, so restart it at its answer.
settled <- function(formula, family, data, ...) {
  arguments <- list(formula = formula, family = family, data = data, control = tight, ...)
  fit <- suppressWarnings(do.call(glm, arguments))
  for (again in 1:30) {
    arguments$start <- coef(fit)
    fit <- suppressWarnings(do.call(glm, arguments))
  }
  fit
}
negative_binomial <- function(formula) glm.nb(formula, pupils, control = glm.control(1e-12, 200))

figures <- function(fit) {
  table <- summary(fit)$coefficients
  list(
    params = table[, 1], bse = table[, 2], pvalues = table[, 4], scale = summary(fit)$dispersion,
    deviance = deviance(fit), null_deviance = fit$null.deviance, df_resid = df.residual(fit),
    llf = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit), fittedvalues = head(fitted(fit), 8)
  )
}

fits <- list(
  gaussian_identity = settled(bwt ~ lwt + factor(race) + smoke, gaussian(), births, weights = births$age),
  gaussian_log = settled(volume ~ log(girth) + log(height), gaussian("log"), cherries),
  bernoulli_logit = settled(low ~ age + factor(race) + lwt * smoke, binomial(), births),
  bernoulli_cauchit = settled(low ~ lwt + smoke, binomial("cauchit"), births),
  binomial_probit = settled(cbind(menarche, total - menarche) ~ age, binomial("probit"), girls),
  binomial_cloglog = settled(cbind(menarche, total - menarche) ~ age, binomial("cloglog"), girls),
  quasibinomial_logit = settled(cbind(menarche, total - menarche) ~ age, quasibinomial(), girls),
  poisson_log = settled(incidents ~ type + year + factor(period) + offset(log(service)), poisson(), vessels),
  poisson_sqrt = settled(count ~ spray, poisson("sqrt"), sprays),
  quasipoisson_log = settled(breaks ~ wool * tension, quasipoisson(), looms),
  gamma_inverse = settled(breaks ~ wool + tension, Gamma(), looms),
  inverse_gaussian = settled(breaks ~ wool + tension, inverse.gaussian(), looms),
  negative_binomial = negative_binomial(days ~ eth + sex + age + lrn),
  tweedie_log = settled(count ~ spray, statmod::tweedie(var.power = 1.5, link.power = 0), sprays)
)
result <- list(fits = lapply(fits, figures))
result$fits$negative_binomial$alpha <- 1 / fits$negative_binomial$theta
density <- with(result$fits$tweedie_log, mgcv::ldTweedie(sprays$count, fitted(fits$tweedie_log), 1.5, deviance / nrow(sprays)))
result$fits$tweedie_log[c("llf", "aic", "bic")] <- c(1, -2, -2) * sum(density[, 1]) + 7 * c(0, 2, log(nrow(sprays)))

satisfaction <- VGAM::vglm(
  factor(sat) ~ cont, VGAM::multinomial(refLevel = 1), homes, weights = freq, epsilon = 1e-13
)
truncated <- VGAM::vglm(los ~ hmo + white + type2 + type3, VGAM::pospoisson(), stays, epsilon = 1e-13)
vector_figures <- function(fit) {
  list(params = VGAM::coef(fit), bse = sqrt(diag(VGAM::vcov(fit))), llf = VGAM::logLik(fit))
}
result$fits$multinomial <- vector_figures(satisfaction)
result$truncated_poisson <- vector_figures(truncated)

# confint() interpolates a spline through the profile, so solve for the limits instead.
profile_limits <- function(fit) {
  x <- model.matrix(fit)
  base <- if (is.null(fit$offset)) 0 else fit$offset
  target <- deviance(fit) + summary(fit)$dispersion * qchisq(0.95, 1)
  se <- sqrt(diag(vcov(fit)))
  t(sapply(seq_along(se), function(j) {
    excess <- function(value) {
      held <- suppressWarnings(glm.fit(
        x[, -j, drop = FALSE], fit$y, fit$prior.weights, etastart = fit$linear.predictors,
        offset = base + value * x[, j], family = family(fit), control = tight
      ))
      held$deviance - target
    }
    sapply(c(-4, 4), function(far) uniroot(excess, coef(fit)[j] + c(0, far * se[j]), tol = 1e-13)$root)
  }))
}

inference <- function(fit) {
  robust <- lapply(setNames(nm = paste0("HC", 0:3)), function(type) sqrt(diag(vcovHC(fit, type = type))))
  robust$cluster <- sqrt(diag(vcovCL(fit, cluster = seq_len(nobs(fit)) %% 9, type = "HC0")))
  linear <- predict(fit, se.fit = TRUE)
  mean <- predict(fit, type = "response", se.fit = TRUE)
  reach <- qt(0.95, if (summary(fit)$dispersion == 1) Inf else df.residual(fit)) * linear$se.fit
  ends <- cbind(family(fit)$linkinv(linear$fit - reach), family(fit)$linkinv(linear$fit + reach))
  last <- tail(seq_along(coef(fit)), 2)
  rows <- list(
    leverage = hatvalues(fit), cooks_distance = cooks.distance(fit), resid_deviance = resid(fit, "deviance"),
    resid_pearson = resid(fit, "pearson"), resid_response = resid(fit, "response"), linear_predictor = linear$fit
  )
  list(
    robust = robust, rows = lapply(rows, head, 8), profile = profile_limits(fit),
    band = head(cbind(mean$fit, mean$se.fit, apply(ends, 1, min), apply(ends, 1, max)), 8),
    wald_last_two = drop(coef(fit)[last] %*% solve(vcov(fit)[last, last], coef(fit)[last]))
  )
}
examined <- c("gaussian_identity", "bernoulli_logit", "binomial_probit", "poisson_log", "gamma_inverse")
result$inference <- lapply(fits[examined], inference)

last_columns <- function(table, df) unname(as.matrix(cbind(table[df], table[ncol(table) - 1:0]))[-1, , drop = FALSE])
dropped <- function(name, test) last_columns(drop1(fits[[name]], test = test), "Df")
result$drop1 <- list(
  bernoulli_logit = dropped("bernoulli_logit", "Chisq"),
  poisson_log = dropped("poisson_log", "Chisq"),
  gamma_inverse = dropped("gamma_inverse", "Chisq"),
  negative_binomial = dropped("negative_binomial", "Chisq")
)
result$drop1_f <- dropped("gaussian_identity", "F")

logistic <- lapply(c(low ~ 1, low ~ age + smoke), settled, binomial(), births)
chi_square <- anova(logistic[[1]], logistic[[2]], fits$bernoulli_logit, test = "Chisq")
overdispersed <- lapply(c(breaks ~ wool, breaks ~ wool + tension), settled, quasipoisson(), looms)
f <- anova(overdispersed[[1]], overdispersed[[2]], fits$quasipoisson_log, test = "F")
ratio <- anova(negative_binomial(days ~ eth + sex), fits$negative_binomial)
result$anova <- list(
  chi_square = last_columns(chi_square, "Df"), f = last_columns(f, "Df"),
  negative_binomial = matrix(as.numeric(ratio[2, 6:8]), 1)
)

packages <- c("base", "MASS", "sandwich", "statmod", "VGAM")
result$versions <- lapply(setNames(nm = packages), function(name) as.character(packageVersion(name)))
writeLines(jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(13), na = "null", pretty = TRUE), "figures.json")
