"""The parts of the audit: folds, scores, verified rows, the share and the warnings."""
