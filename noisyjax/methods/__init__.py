"""The ways to train under label noise. Each is written with public names only, as a user's is."""

from noisyjax.methods.base import Method
from noisyjax.methods.co_teaching import CoTeaching
from noisyjax.methods.counted_q import CountedQ
from noisyjax.methods.dividemix import DivideMix
from noisyjax.methods.elr import Elr
from noisyjax.methods.estimated_q import EstimatedQ, TwoModelQ
from noisyjax.methods.gce import Gce
from noisyjax.methods.known_q import KnownQ
from noisyjax.methods.learned_q import LearnedQ
from noisyjax.methods.mixup import Mixup
from noisyjax.methods.sce import Sce
from noisyjax.methods.sop import Sop
from noisyjax.methods.top_down import TopDown
from noisyjax.methods.volminnet import VolMinNet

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
    "sce": Sce,
    "mixup": Mixup,
    "co_teaching": CoTeaching,
    "sop": Sop,
    "volminnet": VolMinNet,
    "dividemix": DivideMix,
}
