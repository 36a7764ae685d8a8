"""What noisyjax is measured beside."""
