"""What follows from an estimate, without labels: covariances, tests, intervals, predictions and residuals."""
