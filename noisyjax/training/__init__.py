"""One training run as pure functions, and the engine that batches many such runs.

Begin with `step.py`. `trainer.py` hands that step to a user, and `engine/` batches the same step.
"""
