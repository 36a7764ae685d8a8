"""The waves that batch runs on devices, and their checkpoints."""
