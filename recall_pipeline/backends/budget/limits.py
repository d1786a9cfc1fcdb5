"""What one run may spend at one provider, in requests and in dollars."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from recall_pipeline.backends.budget.spending import Spending, SpendingCounter, SpendingCounters
from recall_pipeline.backends.protocol import Quote
from recall_pipeline.backends.waiting import SECONDS_IN_SILENCE, Waiter
from recall_pipeline.errors import BudgetExceeded
from recall_pipeline.study.sources import Source

_NANO = 1e9
_POLL_SECONDS = 0.02


class Reserved(NamedTuple):
    calls: int
    nanodollars: int


class Budget:
    """Enforces `max_calls` and `max_usd`, counting probes and retries too.

    A request is sent only once the most that it can cost has been reserved.
    """

    def __init__(self, counter: SpendingCounter, source: Source) -> None:
        self._counter = counter
        self._model_id = source.id
        self._name = source.provider_name
        max_calls, max_usd = source.budget
        self._max_calls = int(max_calls)
        self._max_usd = None if max_usd == math.inf else max_usd

    def require(self, calls: int, usd: float | None = 0.0) -> None:
        """Raise BudgetExceeded if this many calls, at this likely cost, need more than is left."""
        if not calls:
            return
        with self._counter.locked() as spending:
            self._require_calls(spending, calls)
        self.require_price(usd)
        if self._max_usd is None or not usd:
            return
        cost = spending.spent / _NANO + usd
        if cost > self._max_usd:
            raise BudgetExceeded(
                f"This run needs about ${cost:.6g} at {self._name}, over its budget of ${self._max_usd:g}. "
                f"Raise max_usd under [providers.{self._name}], or try --limit."
            )

    def take_calls(self, calls: int) -> None:
        """Count calls that have no price, or raise BudgetExceeded if they don't all fit."""
        with self._counter.locked() as spending:
            self._require_calls(spending, calls)
            spending.calls += calls

    def return_calls(self, calls: int) -> None:
        """Give back calls that were taken and not made."""
        self.settle(Reserved(calls, 0), 0.0, unsent_calls=calls)

    def require_price(self, usd: float | None) -> None:
        if self._max_usd is not None and usd is None:
            raise BudgetExceeded(
                f"max_usd can't be kept, as the price of {self._model_id} is unknown. Give the model "
                "`price = { input = X, output = Y }`, in dollars for a million tokens, or remove max_usd."
            )

    def _require_calls(self, spending: Spending, calls: int) -> None:
        if spending.calls + calls > self._max_calls:
            raise BudgetExceeded(
                f"This run needs at least {spending.calls + calls} requests to {self._name}, over its budget of "
                f"{self._max_calls}. Raise max_calls under [providers.{self._name}], or try --limit."
            )

    def reserve(self, max_costs: Sequence[float], seconds: float, waiter: Waiter) -> Reserved:
        """Reserve money for as many of the first requests as fit. Settle or renew the reservation within `seconds`.

        If none fits, wait for the requests in flight, which usually cost far less than was reserved for them.
        """
        started = time.monotonic()
        while True:
            with self._counter.locked() as spending:
                self._require_calls(spending, 1)
                reservation = self._affordable(
                    max_costs[: self._max_calls - spending.calls], spending.spent + spending.reserved
                )
                if reservation.calls:
                    spending.calls += reservation.calls
                    spending.reserved += reservation.nanodollars
                    spending.reserved_until = max(spending.reserved_until, time.time() + seconds)
                    return reservation
            if time.time() > spending.reserved_until:
                raise self._used_up(spending.spent + spending.reserved, max_costs[0])
            if not self._affordable(max_costs[:1], spending.spent).calls:
                raise self._used_up(spending.spent, max_costs[0])
            waiter.sleep(min(_POLL_SECONDS + (time.monotonic() - started) / 100, 5))
            if time.monotonic() - started > SECONDS_IN_SILENCE:
                waiter.say(f"requests in flight, for which the rest of max_usd at {self._name} is reserved")

    def _affordable(self, max_costs: Sequence[float], taken: int) -> Reserved:
        """Return the reservation for as many of the first requests as fit, with `taken` nanodollars already used."""
        if self._max_usd is None:
            return Reserved(len(max_costs), 0)
        calls = total = 0
        for usd in max_costs:
            amount = math.ceil(usd * _NANO)
            if amount and taken + total + amount > self._max_usd * _NANO:
                break
            calls += 1
            total += amount
        return Reserved(calls, total)

    def _used_up(self, nanodollars: int, max_cost: float) -> BudgetExceeded:
        return BudgetExceeded(
            f"The next request to {self._name} may cost up to ${max_cost:.6g}, and ${nanodollars / _NANO:.6g} of this "
            f"run's budget of ${self._max_usd:g} is used. Raise max_usd under [providers.{self._name}]; "
            "the replies so far are kept."
        )

    def renew(self, seconds: float) -> None:
        """Keep the current reservations alive for `seconds` more."""
        if self._max_usd is not None:
            with self._counter.locked() as spending:
                spending.reserved_until = max(spending.reserved_until, time.time() + seconds)

    def settle(self, reservation: Reserved, usd: float, unsent_calls: int = 0) -> None:
        """Replace a reservation with what its requests really cost."""
        if self._max_usd is None and not unsent_calls:
            return
        with self._counter.locked() as spending:
            spending.calls -= unsent_calls
            if self._max_usd is not None:
                spending.reserved -= reservation.nanodollars
                spending.spent += math.ceil(usd * _NANO)


def require_budgets(spending: Path, quotes: Sequence[tuple[Source, Quote]]) -> None:
    """Raise BudgetExceeded if a provider's models together need more than its `max_calls` or `max_usd`."""
    by_provider = defaultdict(list)
    for source, quote in quotes:
        if quote.calls:
            by_provider[source.provider_name].append((source, quote))
    for name, wanted in by_provider.items():
        unpriced = [source for source, quote in wanted if quote.usd is None]
        usd = None if unpriced else sum(quote.usd or 0 for _, quote in wanted)
        # The error for an unknown price names the budget's model.
        source = unpriced[0] if unpriced else wanted[0][0]
        budget = Budget(SpendingCounters(spending).of(name, spending), source)
        budget.require(sum(quote.calls for _, quote in wanted), usd)
