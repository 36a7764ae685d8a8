"""The part that a column of a table plays, and how it is turned into features."""

import dataclasses
import enum
from collections.abc import Sequence

from noisyjax.data.tables.dates import CYCLES, Zone

MAX_CHARACTERS = 12_000  # Only so many are read of a row's text.


class Role(enum.StrEnum):
    """A kind of feature, or the reason why a column is none."""

    NUMBER = "number"
    MEASURE = "measure"  # A number with a unit.
    DATE = "date"
    TIME = "time"  # Of day, or a duration.
    CATEGORY = "category"
    TEXT = "text"
    LABEL = "label"
    ID = "id"
    VOTES = "votes"
    IGNORED = "ignored"
    GROUP = "group"
    SOURCE = "source"
    TRUE_LABEL = "true_label"
    OTHER_LABEL = "other_label"
    LABEL_COPY = "label_copy"
    BESIDE_IMAGES = "beside_images"
    ROW_NUMBER = "row_number"
    CONSTANT = "constant"
    DISTINCT = "distinct"
    UNCLEAR_DATE = "unclear_date"


FEATURES = {Role.NUMBER, Role.MEASURE, Role.DATE, Role.TIME, Role.CATEGORY, Role.TEXT}
# The review page leaves these out of a row's cells.
UNSHOWN = {Role.LABEL, Role.ID, Role.VOTES, Role.IGNORED, Role.GROUP, Role.SOURCE}
# No model may see these, not even one that takes the table's cells as they are.
BARRED = UNSHOWN | {Role.TRUE_LABEL, Role.OTHER_LABEL, Role.LABEL_COPY}
_IN_WORDS = {
    Role.NUMBER: "by its value",
    Role.MEASURE: "by its value, without its unit",
    Role.DATE: "as a time, and as its place in the year, the week and the day",
    Role.TIME: "as a length of time, and as its place in the day",
    Role.CATEGORY: "one-hot, for {} values",
    Role.TEXT: "encoded as text",
    Role.LABEL: "it is the label",
    Role.ID: "it holds the ids",
    Role.VOTES: "it holds votes",
    Role.IGNORED: "you said to ignore it",
    Role.GROUP: "it names the groups",
    Role.SOURCE: "it says who or what gave the label",
    Role.TRUE_LABEL: "it holds the true labels",
    Role.OTHER_LABEL: "it is another label",
    Role.LABEL_COPY: "it is a copy of the label",
    Role.BESIDE_IMAGES: "the images are the features",
    Role.ROW_NUMBER: "it numbers the rows",
    Role.CONSTANT: "it is constant or empty",
    Role.DISTINCT: "its text hardly repeats, like an id's",
    Role.UNCLEAR_DATE: "its dates read in two ways",
}


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column is used. Its fields are plain JSON values, so a model file can keep them."""

    name: str
    role: Role
    centre: float = 0.0  # A value is scaled as (value - centre) / spread.
    spread: float = 1.0
    gaps: bool = False  # Whether cells were missing. A second feature then marks a missing number.
    categories: Sequence[str] = ()  # The values that have a one-hot feature, in lower case.
    warning: str = ""  # For the user, on cells that could not be read.
    # The rest says how training spelled its cells, so that new ones are read alike.
    day_first: bool = False
    marks: str | None = None  # A number's decimal and thousands marks, or a date's separators.
    zone: Zone = ""
    unit: str = ""  # Such as kg or %. For a time, "minutes" if those come first in 59:30.
    usual: Sequence[float] = ()  # The 5% and 95% quantiles of the sizes of the nonzero numbers.
    binary: bool = False  # Whether each number is 0 or 1.
    rare: str = ""  # The values that are no categories, from `pack_rare`.
    characters: int = MAX_CHARACTERS  # How much is read of a text.

    @property
    def cycles(self) -> Sequence[float]:
        """The lengths in days of its cycles. A value's place in each becomes two features."""
        if self.role == Role.DATE:
            return CYCLES
        return (1,) if self.role == Role.TIME else ()

    @property
    def width(self) -> int:
        """The number of features that the column becomes. Those of free text are not counted."""
        if self.role not in (Role.NUMBER, Role.MEASURE, Role.DATE, Role.TIME):
            return len(self.categories)  # Only a CATEGORY has any, so the other roles give 0.
        value_features = 2 if self.gaps else 1  # The second marks a missing value.
        cycle_features = 2 * len(self.cycles)  # A sine and a cosine for each.
        return value_features + cycle_features

    def in_words(self) -> dict[str, str]:
        """Returns its `name`, its `use`, and `how` it is used or why not, for a report."""
        how = _IN_WORDS[self.role].format(len(self.categories))  # As in "for {} values".
        if self.gaps and not self.categories:
            how += "; missing cells are marked"
        use = str(self.role) if self.role in FEATURES else "unused"
        return {"name": self.name, "use": use, "how": how}
