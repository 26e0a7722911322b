# Writes firth.csv. Run from this folder, after make.R: Rscript firth.R
library(logistf)

births <- read.csv("data/birthwt.csv")
births$race <- factor(births$race)
# No mother over 200 pounds has a low-weight birth, so `heavy` separates the data.
births$heavy <- as.numeric(births$lwt > 200)
births$count <- 1 + seq_len(nrow(births)) %% 3
births$shift <- (seq_len(nrow(births)) %% 5) / 10
steps <- data.frame(x = 1:12, z = rep(c(0, 1, 1), 4), y = rep(0:1, c(7, 5)))

control <- logistf.control(maxit = 5000, lconv = 1e-13, gconv = 1e-10, xconv = 1e-10)
plcontrol <- logistpl.control(maxit = 5000, lconv = 1e-11, xconv = 1e-10)
fits <- list(
  quasi_separated = logistf(low ~ age + race + smoke + heavy, births, control = control, plcontrol = plcontrol),
  weighted = logistf(
    low ~ age + heavy + offset(shift), births, weights = count, control = control, plcontrol = plcontrol
  ),
  separated = logistf(y ~ x + z, steps, control = control, plcontrol = plcontrol)
)
rows <- function(case, figure, values) data.frame(case = case, figure = figure, value = signif(unname(values), 10))
figures <- list()
for (case in names(fits)) {
  fit <- fits[[case]]
  figures <- c(figures, list(
    rows(case, "params", coef(fit)),
    rows(case, "pvalues", fit$prob),
    rows(case, "lower", fit$ci.lower),
    rows(case, "upper", fit$ci.upper)
  ))
}
full <- fits$quasi_separated
figures <- c(figures, list(
  rows("quasi_separated", "drop1", drop1(full, control = control)[, "ChiSq"]),
  rows("quasi_separated", "anova", anova(full, formula = ~ race + heavy, control = control)$chisq)
))
write.csv(do.call(rbind, figures), "firth.csv", row.names = FALSE, quote = FALSE)
