"""The ways to train under label noise. Each is written with public names only, as a user's is."""

from noisyjax.methods.base import Method
from noisyjax.methods.correction.counted_q import CountedQ
from noisyjax.methods.correction.estimated_q import EstimatedQ, TwoModelQ
from noisyjax.methods.correction.known_q import KnownQ
from noisyjax.methods.correction.learned_q import LearnedQ
from noisyjax.methods.correction.posterior_q import PosteriorQ
from noisyjax.methods.correction.volminnet import VolMinNet
from noisyjax.methods.robust.elr import Elr
from noisyjax.methods.robust.elr_plus import ElrPlus
from noisyjax.methods.robust.gce import Gce
from noisyjax.methods.robust.mixup import Mixup
from noisyjax.methods.robust.sce import Sce
from noisyjax.methods.robust.sop import Sop, SopPlus
from noisyjax.methods.robust.top_down import TopDown
from noisyjax.methods.selection.co_teaching import CoTeaching
from noisyjax.methods.selection.dividemix import DivideMix
from noisyjax.methods.selection.reweight import Reweight
from noisyjax.methods.selection.ssr import Ssr

# The class of each built-in method. Call one to set its fields, or subclass it.
METHODS: dict[str, type[Method]] = {
    "plain": Method,
    "posterior_q": PosteriorQ,
    "known_q": KnownQ,
    "counted_q": CountedQ,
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
    "elr_plus": ElrPlus,
    "sop_plus": SopPlus,
    "reweight": Reweight,
    "ssr": Ssr,
}

# A user's method is traced before it trains, to see what it needs of the engine. Of the built-in
# methods only these are traced too, because they read `batch.clean`.
INSPECTED = (Reweight,)

# A method's revision is 1 unless it is listed here. Raise it when the same settings begin to train
# differently, so that a result folder keeps the old runs apart from the new.
REVISIONS = {
    "counted_q": 3,
    "dividemix": 2,
    "learned_q": 3,
    "mixup": 2,
    "posterior_q": 2,
    "sce": 2,
    "volminnet": 2,
}
# The defaults that a revision has changed. A stored run with these was trained at its defaults.
EARLIER_DEFAULTS = {"posterior_q": {"sharpening": 1.5, "momentum": 0.5}}
