"""Every constant of the audit's model. docs/audit-method.md gives the reason for each."""

FLOOR = 1e-3  # Added to the probabilities of a member that is no network.
SHARPNESS, SHARPNESS_SPREAD = 2.0, 0.3  # The prior on the pool's total weight, and its log's sd.
FITTED_ROWS = 5000  # The few parameters are fitted on at most so many.
CARELESS, CARELESS_ODDS = 0.3, 0.02  # A careless look's factor on the logits, and its prior odds.
RARE_SLIPS = 0.01  # The mean share of random slips, where errors are systematic.
SURPRISE = 0.5  # The most of the doubt that may pass for slips.
HIDDEN, MOST_HIDDEN = 0.6, 1.4  # Errors that hide in the doubt, as a share of it.
PER_SLIP, UNSEEN = 8.0, 50  # The guess hides at most so many for each one seen, and so many more.
TAILS = 4.0  # The degrees of freedom of a right number's residual.
SHARED_ERRORS = 0.05  # The rows on which all annotators may make the same mistake.
BOUNDS, LEVEL = 0.9, 0.95  # The probability within rough bounds, and of intervals and tests.
CHOSEN_ROWS = 50  # Any number of hand-picked rows count for no more than this.
LOWEST_CUT = 0.2  # No row under it is flagged.
SURE = 0.9  # Nine times as probable as all other labels together.
WIDE = 0.1  # Bounds that reach from no error to past this cannot tell.
