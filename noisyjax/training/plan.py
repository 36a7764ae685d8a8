"""The values that describe one training run.

A run is split by what a change would cost. Its `Plan` is static, and a new plan means a newly
compiled program. Its `Lane` is data, so runs that differ only there are batched with `vmap`, side
by side like the lanes of a road. Its `State` is what each step changes.
"""

import dataclasses
from typing import Any, NamedTuple

import optax

from noisyjax.methods.base import Method, RunInfo
from noisyjax.methods.fields import MethodKind
from noisyjax.models.network import Network, Variables, member_of, with_convolutions
from noisyjax.training.optimizers import Rates
from noisyjax.training.recipe import Training


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """All that changes the compiled program. Runs with equal plans form a group."""

    # The plan's repr is a key of the cache of programs. `built_in_model` names the network there.
    network: Network = dataclasses.field(repr=False)
    method: MethodKind
    training: Training
    sizes: RunInfo  # Only its classes, rows, batch size and steps are filled in.
    row_shape: tuple[int, ...]
    built_in_model: str | None = None  # The network's name, unless it is a user's.
    has_trusted: bool = False  # Whether some of the rows are trusted.
    has_lane_jitter: bool = False  # Whether each run has its own jitter, in place of the recipe's.
    takes_ids: bool = False  # Whether the inputs are token ids, which must stay whole numbers.

    # The next four fields are filled in by tracing a step. The last three estimate a run's memory.
    reads_clean: bool = False  # Whether each step also needs a batch of trusted rows.
    state_bytes: int = 0  # The size of the `State`.
    passes: float = 1  # How many batches pass through a network and are differentiated in a step.
    strong_views: int = 0  # How many strongly augmented copies of its batch a step makes.

    @property
    def member(self) -> Network:
        """The network or, if the method trains several, one of them."""
        return member_of(self.network)

    def as_traced(self) -> "Plan":
        """Returns the plan with defaults for the settings that no traced function reads.

        Jobs that differ only in those then share their programs. The length of a run is in
        `sizes`, its rates are in its lane, and the host does the scaling and the evaluations.
        """
        training = dataclasses.replace(
            self.training,
            epochs=None,
            steps=None,
            learning_rate=None,
            weight_decay=None,
            standardise=Training.standardise,  # A dataclass's attribute is the field's default.
            evaluations=Training.evaluations,
            validation=Training.validation,
        )
        return dataclasses.replace(self, training=training)

    def with_convolutions(self, algorithm: Any) -> "Plan":
        """Returns the plan with its network's convolutions computed by this algorithm."""
        return dataclasses.replace(
            self,
            network=with_convolutions(self.network, algorithm),
            training=dataclasses.replace(self.training, convolutions=algorithm),
        )


class Lane(NamedTuple):
    """All that differs between the runs of a group. A checkpoint is named by a hash of it."""

    seed: Any  # [] uint32
    rows: Any  # [M], the run's rows as indices into the data, in random order.
    labels: Any  # [M], the labels that the run sees.
    trusted: Any  # [M] bool, the rows whose labels are known to be true.
    gamma: Any  # [], the weight of the untrusted rows' losses.
    rates: Rates  # The learning rate and the weight decay.
    method_floats: dict[str, Any]  # The method's float fields, each [].
    jitter: Any = None  # [], if the plan `has_lane_jitter`.
    prepared: Any = None  # What `Method.prepare` gave this run.
    true_q: Any = None  # [K, K], only for an oracle.
    true_noise_rate: Any = None  # [], only for an oracle.


class State(NamedTuple):
    """All that one step of a run hands to the next."""

    variables: Variables  # The network's weights and batch statistics.
    optimizer_state: optax.OptState
    method_state: Any  # What `Method.init` began and `Method.objective` carries on.
    method_params: Any = ()  # What `Method.init_params` began, if the method has parameters.
    method_optimizer_state: optax.OptState = ()


class BatchIndices(NamedTuple):
    """Which rows a step trains on, [B]. For a chunk of steps the arrays are [S, B]."""

    # Indices into the lane's arrays [M], such as `Lane.labels`. A method sees them as `Batch.rows`.
    positions: Any
    # The same rows as indices into `Inputs.x`. That holds all the data or, if the data streams
    # from disk, only the rows of these steps.
    places: Any
    clean: Any = None  # The `BatchIndices` of a batch of trusted rows, if the plan `reads_clean`.


def method_of(plan: Plan, lane: Lane) -> Method:
    """Returns the run's method, with the lane's values in its float fields."""
    return plan.method.build(lane.method_floats)
