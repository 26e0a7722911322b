# Writes figures.json. Run from this folder: Rscript figures.R
# The data are the package's medpar; glmjax/datasets/README.md credits it.
library(glmnet)
library(brglm2)

medpar <- read.csv("../../glmjax/datasets/medpar.csv")[1:600, ]
X <- as.matrix(medpar[c("hmo", "white", "age80", "type2", "type3")])
row <- seq_len(nrow(X)) - 1
weights <- 1 + row %% 3
offset <- (row %% 5) / 10
strengths <- c(0.3, 0.05, 0.01, 0.002)
net <- function(y, family, ...) {
  fit <- glmnet(X, y, family, lambda = strengths, thresh = 1e-20, maxit = 1e7, ...)
  unname(t(as.matrix(coef(fit))))
}
firth <- function(formula, family, data) {
  fit <- glm(formula, family, data, method = "brglmFit", type = "AS_mean", epsilon = 1e-12, maxit = 500)
  list(params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))))
}
folds <- cv.glmnet(
  X, medpar$los, family = "poisson", lambda = strengths, foldid = 1 + row %% 4, weights = weights, thresh = 1e-20
)
# Every long stay is marked, so `long` separates the deaths that are left.
separated <- transform(medpar, long = as.numeric(los > 20), died = died * (los <= 20))

figures <- list(
  versions = list(glmnet = format(packageVersion("glmnet")), brglm2 = format(packageVersion("brglm2"))),
  strengths = strengths,
  logistic_lasso = net(medpar$died, "binomial", standardize = FALSE),
  poisson_net = net(medpar$los, "poisson", alpha = 0.4, weights = weights, offset = offset, standardize = TRUE),
  # glmnet rescales factors to a mean of one, which these have.
  poisson_factors = net(medpar$los, "poisson", penalty.factor = c(0, 2, 1, 0.5, 1.5), standardize = FALSE),
  logistic_ridge = net(medpar$died, "binomial", alpha = 0, standardize = TRUE),
  cross_validation = list(deviance = folds$cvm, se = folds$cvsd, best = folds$lambda.min, one_se = folds$lambda.1se),
  firth_logistic = firth(died ~ hmo + white + age80, binomial(), medpar),
  firth_separated = firth(died ~ hmo + age80 + long, binomial(), separated),
  firth_poisson = firth(died ~ hmo + age80 + long, poisson(), separated)
)
jsonlite::write_json(figures, "figures.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
