"""The constants of the audit's models. docs/audit-method.md gives the reason for each."""

# Added to probabilities, so that no model and no check rules a label out.
FLOOR = 1e-3
# The prior on the sum of the members' weights is log-normal, with this median and this spread.
SHARPNESS = 2.0
SHARPNESS_SPREAD = 0.3
# A model of errors has few parameters, and is fitted on at most this many rows.
FITTED_ROWS = 5000
# A careless annotator draws a label from the softmax of this factor times the logits.
CARELESS = 0.3
# The prior odds that errors are careless, and not uniform.
CARELESS_ODDS = 0.02
# Where errors are systematic, uniform slips are rare: their share has this prior mean.
RARE_SLIPS = 0.01
# Right labels on hard rows pass for slips at this rate times the models' doubt.
SURPRISE = 0.116
# Systematic errors that the models cannot see are taken to be this share of their doubt. On text
# they are all of it, since the models have read all that the labeller read.
HIDDEN = 0.4
# The number of those hidden errors is at most PER_SLIP * (visible errors) + UNSEEN.
PER_SLIP = 8.0
UNSEEN = 50
# The degrees of freedom of Student's t, which describes the residual of a right number.
TAILS = 4.0
# Each row's log likelihood is lowered by this times the squared share of wrong numbers.
SHARE_PENALTY = 0.4
# The odds that a rating of a text is somewhat off, if its residual has the usual size. For a number
# in a table they are RARE_SLIPS.
SOMEWHAT_OFF = 0.15
# This share of a prediction's distance from the median is taken for an error that was learned.
LEARNED_ERROR = 0.05
# Where a wrong guess does harm, a label counts as wrong only at this probability.
CONFIDENT = 0.9
# A source's own record is shrunk towards that of all sources, as if by so many rows.
SOURCE_ROWS = 10
# The confidence of intervals, bounds and tests.
LEVEL = 0.95
# No row whose p_wrong is under this is flagged.
LOWEST_CUT = 0.2
# Checks must show this share of a group of suggestions to be right before it is applied unseen.
SURE = 0.9
