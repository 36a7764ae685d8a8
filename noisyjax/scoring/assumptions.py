"""The constants that the audit's models share. docs/audit-method.md gives the reason for each."""

FLOOR = 1e-3  # Added to probabilities, so that no model and no check rules a label out.
SHARPNESS = 2.0  # The prior on the pool's total weight,
SHARPNESS_SPREAD = 0.3  # and the standard deviation of its logarithm.
FITTED_ROWS = 5000  # The few parameters are fitted on at most so many.
CARELESS = 0.3  # A careless look's factor on the logits,
CARELESS_ODDS = 0.02  # and its prior odds.
RARE_SLIPS = 0.01  # The mean share of random slips, where errors are systematic.
SURPRISE = 0.116  # The share of the doubt that passes for slips.
HIDDEN = 0.6  # Errors that hide in the doubt, as a share of it.
PER_SLIP = 8.0  # Hidden errors are at most PER_SLIP * (visible errors) + UNSEEN rows.
UNSEEN = 50
TAILS = 4.0  # The degrees of freedom of a right number's residual.
LEVEL = 0.95  # The confidence of intervals, bounds and tests.
CHOSEN_ROWS = 50  # Any number of hand-picked rows count for no more than this.
LOWEST_CUT = 0.2  # No row under it is flagged.
SURE = 0.9  # The share of suggestions that checks must show to be right.
