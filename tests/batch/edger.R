# Writes edger.csv: a simulated table of 3 x 3 samples, with the p-values of edgeR 3.40.2. Run from this folder.
library(edgeR)

set.seed(2718)
genes <- 400
group <- factor(rep(c("A", "B", "C"), each = 3))
depth <- c(0.6, 1.0, 1.5, 1.2, 0.7, 0.9, 1.4, 0.8, 1.1)
level <- rlnorm(genes, 4.5, 1.3)
alpha <- (0.05 + 1 / sqrt(level)) * rlnorm(genes, 0, 0.4)
effect <- c(rnorm(80, 0, 1.2), rep(0, genes - 80))
means <- outer(level, depth) * exp(outer(effect, group == "C"))
counts <- matrix(rnbinom(length(means), mu = means, size = 1 / alpha), genes)
colnames(counts) <- paste0(group, 1:3)

design <- model.matrix(~group)
fit <- glmQLFit(estimateDisp(DGEList(counts, lib.size = 1e6 * depth), design, tagwise = FALSE), design)
p_value <- function(...) signif(glmQLFTest(fit, ...)$table$PValue, 4)
figures <- data.frame(
  counts,
  column = p_value(coef = 3),
  contrast = p_value(contrast = c(0, -1, 1)),
  term = p_value(coef = 2:3),
  trend = signif(fit$dispersion, 6),
  contrast_ratio = signif(glmLRT(fit, contrast = c(0, -1, 1))$table$LR, 6)
)
write.csv(figures, "edger.csv", row.names = FALSE, quote = FALSE)
