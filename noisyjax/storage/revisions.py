"""Counters that keep stored results apart from those that changed code would compute.

A result folder or a cache entry is reused when its settings are the same as today's. That is wrong
once the code computes something else from the same settings. Each counter is stored among those
settings, so raise it with such a change: a folder is then refused, and a cache is filled afresh.

The audit is an exception, since a refusal would interrupt a review. Its stored predictions stay
valid when its models change, so raise its counter only if they were wrong.

A change to how a file is laid out needs a step in `migrate/` instead.
"""

SWEEP_TRAINING = 1  # How a sweep trains its runs.
AUDIT_TRAINING = 1  # How an audit trains the models of its folds.
IMAGE_EMBEDDINGS = 1  # What a pretrained encoder computes from an image.
TEXT_EMBEDDINGS = 2  # What a pretrained encoder computes from a text.

# How often the random crop has changed. A run with a crop adds this to its method's revision, so
# its folder is not refused, and keeps the older runs apart.
CROP_CHANGES = 1
