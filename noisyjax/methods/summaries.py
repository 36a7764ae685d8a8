"""Each built-in method in one sentence, for the reader of a report."""

SUMMARIES = {
    "plain": "Ordinary training with cross-entropy, which takes every label as true.",
    "posterior_q": "Estimates the noise as it goes, and trains on each row's probable true class.",
    "known_q": "Trains through the true transition matrix, which it is told.",
    "counted_q": "Trains through a transition matrix that it counts from its own predictions.",
    "learned_q": "Trains through a transition matrix that it learns under a penalty.",
    "estimated_q": "Trains through a transition matrix that it solves for from some clean rows.",
    "two_model_q": "As estimated_q, but with a second model for the noisy rows, which biases it.",
    "top_down": "Smooths each label: the share alpha stays, and the rest goes to all classes.",
    "gce": "Generalised cross-entropy, a loss that gives less weight to improbable labels.",
    "elr": "Early-learning regularisation, which holds predictions near their earlier values.",
    "sce": "Symmetric cross-entropy, which adds a bounded reverse term to the usual loss.",
    "mixup": "Trains on blends of two rows and of their labels.",
    "co_teaching": "Two networks, each of which trains on the rows that the other finds easiest.",
    "sop": "Gives each row trained parameters of its own, which can absorb a wrong label.",
    "volminnet": "Trains through a learned transition matrix, whose volume it keeps small.",
    "dividemix": "Two networks split the rows by their loss, and drop the suspect rows' labels.",
    "elr_plus": "Early-learning regularisation with two networks, averaged weights and mixup.",
    "sop_plus": "As sop, and a strongly augmented view of each row must get the same prediction.",
    "reweight": "Weighs each row by how much a step on it would help on some clean rows.",
    "ssr": "Trains on the rows whose neighbours in the network's features share their label.",
}
