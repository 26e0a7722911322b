# Writes size_factors.json. Run it in this folder: Rscript size_factors.R
set.seed(2)
table <- function(samples, genes, log_mean) {
  means <- outer(exp(rnorm(genes, log_mean, 1.5)), exp(rnorm(samples, 0, 0.5)))
  means[1:10, 1:2] <- 30 * means[1:10, 1:2]  # a few genes take many of the counts
  counts <- matrix(rnbinom(samples * genes, mu = means, size = 5), genes)
  exposures <- function(method) {
    sizes <- colSums(counts) * suppressWarnings(edgeR::calcNormFactors(counts, method = method))
    sizes / exp(mean(log(sizes)))
  }
  list(counts = t(counts), tmm = exposures("TMM"), median_ratio = exposures("RLE"), total = exposures("none"))
}
result <- list(bulk = table(6, 150, 3), sparse = table(8, 250, -3), edgeR = as.character(packageVersion("edgeR")))
writeLines(jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(13), na = "null"), "size_factors.json")
