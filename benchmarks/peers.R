# The process in which one R engine runs: Rscript peers.R SETUP FOLDER. It speaks as worker.py does.
# Arrays cross in NumPy's row-major order, so a matrix arrives transposed and an answer leaves so.

levenberg <- function(data) {
  loadNamespace("edgeR")
  design <- cbind(1, t(data$X))
  function(tol) {
    fit <- edgeR::mglmLevenberg(data$Y, design, dispersion = data$alpha, tol = tol)
    list(params = t(fit$coefficients))
  }
}

gamma_poisson <- function(data) {
  loadNamespace("glmGamPoi")
  design <- cbind(1, t(data$X))
  function(tol) {
    fit <- glmGamPoi::glm_gp(data$Y, design, size_factors = FALSE, overdispersion_shrinkage = FALSE)
    list(params = t(fit$Beta), alpha = fit$overdispersions)
  }
}

lasso_path <- function(data) {
  loadNamespace("glmnet")
  X <- t(data$X)
  function(tol) {
    fit <- glmnet::glmnet(X, data$y, "binomial", lambda = data$strengths, standardize = FALSE, thresh = tol)
    list(params = rbind(fit$a0, as.matrix(fit$beta)))
  }
}

zeroinfl <- function(data) {
  loadNamespace("pscl")
  frame <- list(y = data$y, X = t(data$X), Z = t(data$Z))
  function(tol) {
    fit <- pscl::zeroinfl(y ~ X | Z, frame, dist = "negbin", reltol = tol, hessian = FALSE)
    list(params = unlist(fit$coefficients), alpha = 1 / fit$theta)
  }
}

template_model <- function(data) {
  loadNamespace("glmmTMB")
  frame <- data.frame(y = data$y, X = I(t(data$X)), Z = I(t(data$Z)))
  control <- glmmTMB::glmmTMBControl(parallel = parallel::detectCores())
  function(tol) {
    fit <- glmmTMB::glmmTMB(y ~ X, frame, glmmTMB::nbinom2, ziformula = ~Z, se = FALSE, control = control)
    estimates <- glmmTMB::fixef(fit)
    list(params = c(estimates$cond, estimates$zi), alpha = exp(-estimates$disp))
  }
}

fixed_effects <- function(data) {
  loadNamespace("fixest")
  frame <- as.data.frame(data)
  for (name in c("worker", "firm", "year")) frame[[name]] <- as.integer(frame[[name]])
  function(tol) {
    fit <- fixest::fepois(
      y ~ x1 + x2 | worker + firm + year, frame, vcov = ~firm, ssc = fixest::ssc(K.adj = FALSE),
      glm.tol = tol, fixef.tol = max(tol, 1e-6), nthreads = parallel::detectCores(), notes = FALSE
    )
    list(params = coef(fit), bse = fixest::se(fit))
  }
}

# Wall time, and the CPU time of this process and its children.
clocks <- function() c(as.numeric(Sys.time()), sum(proc.time()[-3]))

arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[2]
shapes <- jsonlite::fromJSON(file.path(folder, "shapes.json"), simplifyMatrix = FALSE)
data <- Map(function(name, shape) {
  values <- readBin(file.path(folder, paste0("input.", name)), "double", prod(shape))
  if (length(shape) > 1) dim(values) <- rev(shape)
  values
}, names(shapes), shapes)
call <- match.fun(arguments[1])(data)
invisible(gc())

requests <- file("stdin", "r")
cat('"ready"\n')
flush(stdout())
while (length(line <- readLines(requests, 1))) {
  request <- jsonlite::fromJSON(line)
  times <- matrix(0, request$calls, 2)
  for (i in seq_len(request$calls)) {
    answer <- NULL
    gc()
    start <- clocks()
    answer <- call(request$tolerance)
    times[i, ] <- clocks() - start
  }
  for (name in names(answer)) writeBin(as.double(answer[[name]]), file.path(folder, paste0("answer.", name)))
  cat(jsonlite::toJSON(times, digits = NA), "\n")
  flush(stdout())
}
