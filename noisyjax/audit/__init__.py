"""The audit: folds, evidence against each label, verified rows, the share and corrections."""
