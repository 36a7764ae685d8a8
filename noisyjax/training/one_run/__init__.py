"""One training run as pure functions, and the trial of a user's method on them."""
