"""From a data set to trained models: `fit`, the checkpoints that it keeps, and saved models."""
