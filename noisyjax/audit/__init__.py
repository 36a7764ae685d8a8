"""The audit: folds, evidence against each label, verified rows, the share and corrections."""

from noisyjax.audit.run import run_audit

__all__ = ["run_audit"]
