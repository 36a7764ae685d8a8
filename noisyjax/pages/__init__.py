"""What the sweep's and the audit's pages share."""
