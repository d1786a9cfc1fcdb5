"""Send calls concurrently and store their outcomes.

A refusal may be due to the row or to the whole account. It is stored as the row's only once a later request succeeds.
"""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.dispatch import Arrivals, CallQueue, run_in_threads
from recall_pipeline.backends.hosted.http import faults
from recall_pipeline.backends.hosted.http.client import Client, NoReply, ServerDied
from recall_pipeline.backends.hosted.http.completion import Completion, decode_completion
from recall_pipeline.backends.hosted.model_identity import with_routed_model
from recall_pipeline.backends.hosted.probe import ProbeResult
from recall_pipeline.backends.hosted.request_templates import CHAT, ECHO, Call
from recall_pipeline.backends.progress import Progress
from recall_pipeline.errors import Incomplete, ModelChanged, ModelError, Stopped, TransitError
from recall_pipeline.study.sources import Source
from recall_pipeline.text import printable

MAX_FAILURES_IN_A_ROW = 10
# Calls that were refused before already have an outcome, so we give up on them sooner.
_FAILURES_WHEN_ASKING_AGAIN = 3


class Sender:
    def __init__(
        self, source: Source, client: Client, cache: ReplyCache, probe_result: ProbeResult, arrivals: Arrivals
    ) -> None:
        self.arrivals = arrivals
        self._source = source
        self._client = client
        self._cache = cache
        self._probe_result = probe_result
        self._lock = threading.Lock()
        # Each refusal, with its time, is stored only once a later request succeeds.
        self._unconfirmed_refusals: list[tuple[float, Call, Reply]] = []
        self._refusals_before_control = MAX_FAILURES_IN_A_ROW
        self._failures: list[TransitError] = []
        self._crashed: list[Call] = []
        self._settled = 0
        self._failures_in_a_row = 0

    def send(self, calls: Sequence[Call], crashed: Sequence[Call] = ()) -> None:
        """Store an outcome for every call, or raise.

        `crashed` are the calls that were in flight when the server went down in an earlier run.
        """
        self._settled = 0
        self._for_each(calls, self._send_one, self._client.provider.max_concurrency, MAX_FAILURES_IN_A_ROW)
        self._resend_crashed(crashed)
        if not self._failures:
            try:
                self.confirm_refusals()
            except TransitError as error:
                self._failures.append(error)
        if self._failures:
            total = len(calls) + len(crashed)
            raise Incomplete(total - self._settled, total, str(self._failures[0]))

    def _resend_crashed(self, from_earlier_runs: Sequence[Call]) -> None:
        """Send the calls that were in flight during a crash one at a time, with the likeliest cause last.

        The longest prompt that this run asked the server to score is the likeliest of all, and waits for the next run.
        """
        from_this_run = sorted(self._crashed, key=lambda call: (call.request.path == ECHO, len(call.prompt)))
        self._crashed = []
        if self._failures:
            return
        deferred = None
        if from_this_run and from_this_run[-1].request.path == ECHO:
            deferred = from_this_run.pop()
        calls = [*from_this_run, *sorted(from_earlier_runs, key=lambda call: len(call.prompt))]
        self._for_each(calls, partial(self._send_one, crashed_before=True), threads=1, max_failures=2)
        if deferred and not self._failures:
            self.refuse(deferred, Reply(b"", faults.CRASH_DEFERRED))

    def ask_again(self, refused: Sequence[Call], deferred: Sequence[Call] = ()) -> None:
        """Try once more the calls that already have an outcome. They keep that outcome if the server is down."""
        try:
            self._for_each(
                refused, self._ask_one_again, self._client.provider.max_concurrency, _FAILURES_WHEN_ASKING_AGAIN
            )
            if self._failures_in_a_row < _FAILURES_WHEN_ASKING_AGAIN:
                self._for_each(deferred, partial(self._ask_one_again, crashed_before=True), threads=1, max_failures=1)
        except (ModelChanged, Stopped):
            raise
        except ModelError:
            pass

    def _ask_one_again(self, call: Call, crashed_before: bool = False) -> None:
        if crashed_before:
            self._client.await_server(retry=False)
        try:
            reply = self._reply_or_refusal(call, retry=False)
        except ServerDied:
            if crashed_before:
                self._store([(call, Reply(b"", faults.CRASH_CONFIRMED))])
            raise
        if reply.status == 200 or self._cache.absent([call.key]):
            self._store([(call, reply)])

    def _for_each(self, calls: Sequence[Call], act: Callable[[Call], None], threads: int, max_failures: int) -> None:
        """Apply `act` to the calls in threads, and give up after `max_failures` transit errors in a row."""
        by_prefix = groupby(calls, lambda call: call.key if call.prefix is None else (call.request, call.prefix))
        queue = CallQueue((list(group) for _, group in by_prefix), self._client.waiter)
        progress = Progress(self._source.id, len(calls), "requests")
        self._failures_in_a_row = 0

        def work() -> None:
            while self._failures_in_a_row < max_failures:
                call = queue.take()
                if call is None:
                    return
                try:
                    act(call)
                except TransitError as error:
                    with self._lock:
                        self._failures.append(error)
                        self._failures_in_a_row += 1
                else:
                    with self._lock:
                        self._failures_in_a_row = 0
                        progress.advance()
                finally:
                    queue.finish(call)

        if calls:
            run_in_threads(work, min(threads, len(calls)), self._client.waiter, self.arrivals.report)

    def _complete(self, call: Call, retry: bool = True) -> Reply:
        """Send a call and return its reply. A success also confirms the refusals that came before it."""
        self._client.waiter.check()
        started = time.monotonic()
        reply = self._client.complete(call.request.path, call.body, retry)
        if reply.status != 200:
            return reply
        self._require_expected_model(decode_completion(reply.body))
        self._accept_refusals(before=started)
        return reply

    def _require_expected_model(self, completion: Completion) -> None:
        """Raise ModelChanged if another model wrote this, or if it shows for the first time what an alias leads to."""
        expected = self._probe_result.expected_model
        probe = self._probe_result.reply
        is_news = completion.routed_to and not decode_completion(probe.body).routed_to
        if is_news and expected.differs_from(completion.routed_to) and not expected.differs_from(completion.model):
            body = with_routed_model(probe.body, completion.routed_to or "")
            self._cache.put([(self._probe_result.control(CHAT).key, probe._replace(body=body))], replace=True)
            raise ModelChanged(
                printable(
                    f"{self._client.name} now says that {self._source.name} leads to {completion.routed_to}. "
                    "Run again, so that its cutoff is taken from that model. The stored replies are kept."
                )
            )
        if completion.routed_to:  # That is a real model's name, even where it is spelled as the alias is.
            expected = expected._replace(alias=None)
        expected.require(self._source, completion.answered_as)

    def _reply_or_refusal(self, call: Call, retry: bool = True) -> Reply:
        """Return the call's reply, or its failure if the call itself may have caused that. Raise for any other."""
        try:
            reply = self._complete(call, retry)
        except NoReply as error:
            if error.reply is None:
                raise
            reply = error.reply
        if reply.status == 401:
            self._client.raise_if_final(reply, self._source.name)
        return reply

    def _send_one(self, call: Call, crashed_before: bool = False) -> None:
        if crashed_before:
            # Otherwise a server that is still down would count as this call's second crash.
            self._client.await_server()
        try:
            reply = self._reply_or_refusal(call)
        except ServerDied:
            if crashed_before:
                self._store([(call, Reply(b"", faults.CRASH_CONFIRMED))])
            else:
                self._cache.put([(call.key, Reply(b"", faults.CRASH_UNCONFIRMED))], replace=True)
                self._crashed.append(call)
                self._client.await_server()
            return
        if reply.status == 200:
            self._store([(call, reply)])
        else:
            self.refuse(call, reply)

    def _store(self, outcomes: Sequence[tuple[Call, Reply]]) -> None:
        self._cache.put([(call.key, reply) for call, reply in outcomes], replace=True)
        self.arrivals.add(call.prompt for call, _ in outcomes)
        with self._lock:
            self._settled += len(outcomes)

    def refuse(self, call: Call, reply: Reply) -> None:
        """Hold a refusal until it is confirmed. If many are waiting, check that the account still works."""
        with self._lock:
            self._unconfirmed_refusals.append((time.monotonic(), call, reply))
            due = len(self._unconfirmed_refusals) >= self._refusals_before_control
            if due:
                self._refusals_before_control *= 2
        if due:
            try:
                self.confirm_refusals()
            except TransitError as error:
                raise ModelError(f"Incomplete: every request now fails. {error} Run again to resume.") from None

    def _accept_refusals(self, before: float) -> None:
        """Store the refusals that arrived before a request that has now succeeded was started."""
        with self._lock:
            confirmed = [(call, reply) for when, call, reply in self._unconfirmed_refusals if when <= before]
            del self._unconfirmed_refusals[: len(confirmed)]
        if confirmed:
            self._store(confirmed)

    def confirm_refusals(self) -> None:
        """Store the pending refusals if the probe's request is still answered. If it isn't, no row is at fault."""
        with self._lock:
            if not self._unconfirmed_refusals:
                return
            _, last_call, _ = self._unconfirmed_refusals[-1]
        self.check_model(last_call.request.path)

    def check_model(self, path: str = CHAT) -> None:
        """Raise unless the probe's request is still answered, and by the same model."""
        reply = self._complete(self._probe_result.control(path))
        if reply.status != 200:
            self._client.raise_if_final(reply, self._source.name)
            raise TransitError(f"{self._client.name} refuses every request ({self._client.describe(reply)}).")
