"""What a flag and a destination say about how a stay ended."""

from dataclasses import dataclass

import numpy as np

from mlrl.arrays import Array, mask_of
from mlrl.sources.column import Column
from mlrl.sources.times import NO_TIME

DEATH_WORDS = r"(^|[^a-z])(died|dead|death|deceased|exp|expired?|exitus|morgue|mortuary|funeral)([^a-z]|$)"
DENIED = r"(^|[^a-z])(not|no|non)[^a-z]+(died|dead|death|deceased|expired?)([^a-z]|$)"
LIVING_WORDS = (
    r"(^|[^a-z])(alive|living|survived|home|routine|self|hospice|nursing|snf|icf|ltach?|rehab\w*|psych\w*|facility"
    r"|transfer\w*|(acute|care|other|another|term) hospital|against|ama|jail|prison)([^a-z]|$)"
)
ONGOING_WORDS = (
    r"(^|[^a-z])(still (an? )?(in)?patient|still (in|admitted|hospitali[sz]ed)|not (yet )?discharged)([^a-z]|$)"
)
# The discharge statuses of US claims. Other systems give these numbers other meanings.
UB04_DIED, UB04_ONGOING, UB04_ANY = r"^(20|4[012])(\.0+)?$", r"^30(\.0+)?$", r"^(0?[1-9]|[1-8]\d|9[0-5])(\.0+)?$"


@dataclass(frozen=True)
class Ending:
    """Masks of the visits that are said to be fatal, to be survived, and to be still going on. Most say none."""

    died: Array
    survived: Array
    ongoing: Array

    def __or__(self, other: Ending) -> Ending:
        return Ending(self.died | other.died, self.survived | other.survived, self.ongoing | other.ongoing)

    def by_visit(self, visit: Array, visit_count: int) -> Ending:
        """What any of a visit's rows says. `visit` gives each row's visit."""
        masks = (self.died, self.survived, self.ongoing)
        return Ending(*(mask_of(visit[mask], visit_count) for mask in masks))

    def discharges(self, stated: Array) -> Array:
        """The visits' stated ends, less those of stays that are still going on, which give the day of the extract."""
        return np.where(self.ongoing & ~self.died, NO_TIME, stated)

    def with_flag(self, yes: Array, no: Array) -> Ending:
        """A flag that says no may be a default, so it yields to a destination that says died."""
        return Ending(self.died | yes, self.survived | (no & ~self.died), self.ongoing)


def marks_death(text: Column) -> Array:
    return text.matches(DEATH_WORDS) & ~text.matches(DENIED)


def ending_in_words(destination: Column) -> Ending:
    died, ongoing = marks_death(destination), destination.matches(ONGOING_WORDS)
    return Ending(died, destination.matches(LIVING_WORDS) & ~died & ~ongoing, ongoing & ~died)


def ending_in_ub04(destination: Column) -> Ending:
    died, ongoing = destination.matches(UB04_DIED), destination.matches(UB04_ONGOING)
    return Ending(died, destination.matches(UB04_ANY) & ~died & ~ongoing, ongoing)
