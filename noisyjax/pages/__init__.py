"""What the sweep's and the audit's pages share: a base template, its styles, and the writer."""
