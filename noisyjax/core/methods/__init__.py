"""The ways to train under label noise. A new one is a class and a line in this table."""

from noisyjax.core.methods.base import KnownQ, Method
from noisyjax.core.methods.counted import CountedQ
from noisyjax.core.methods.estimated import EstimatedQ
from noisyjax.core.methods.learned import LearnedQ
from noisyjax.core.methods.robust import Elr, Gce, TopDown

METHODS: dict[str, Method] = {
    "plain": Method(),
    "counted_q": CountedQ(),
    "known_q": KnownQ(),
    "learned_q": LearnedQ(),
    "estimated_q": EstimatedQ(),
    "two_model_q": EstimatedQ(two_models=True),
    "top_down": TopDown(),
    "gce": Gce(),
    "elr": Elr(),
}
