"""The ways to train under label noise. Each is written with public names only, as a user's is."""

from noisyjax.methods.base import Method
from noisyjax.methods.counted_q import CountedQ
from noisyjax.methods.elr import Elr
from noisyjax.methods.estimated_q import EstimatedQ, TwoModelQ
from noisyjax.methods.gce import Gce
from noisyjax.methods.known_q import KnownQ
from noisyjax.methods.learned_q import LearnedQ
from noisyjax.methods.top_down import TopDown

METHODS: dict[str, type[Method]] = {
    "plain": Method,
    "counted_q": CountedQ,
    "known_q": KnownQ,
    "learned_q": LearnedQ,
    "estimated_q": EstimatedQ,
    "two_model_q": TwoModelQ,
    "top_down": TopDown,
    "gce": Gce,
    "elr": Elr,
}
