"""What every kind of backend promises its callers, and what the ledger relies on."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.backends.local.lazy_scorer import LazyScorer
from recall_pipeline.backends.local.scoring.scorer import Scorer
from recall_pipeline.backends.protocol import Ask, Backend
from recall_pipeline.backends.registry import KINDS, kind_of, open_backend
from recall_pipeline.errors import ModelError, Stopped
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.forward.open_questions import TimeLimit
from recall_pipeline.store import Store
from recall_pipeline.study.sources import Source
from recall_pipeline_tests.backends.hosted.hosted_support import source_of
from recall_pipeline_tests.backends.local.tiny_models import save_model
from recall_pipeline_tests.support.common import CUTOFF, loaded
from recall_pipeline_tests.support.forward import at, day, open_questions
from recall_pipeline_tests.support.studies import made_up_rows, write_study

ASK = Ask([f"Case {n} went" for n in range(4)], tokens=False)
AGENT = """
import os, sys

def predict(prompt, as_of):
    if os.environ.get("AGENT_IS_DOWN"):
        raise ConnectionError
    if prompt.startswith(os.environ.get("AGENT_HANGS_ON", "nothing")):
        sys.modules["release_by_tests"].wait(60)
    return len(prompt)
"""


@dataclass
class Model:
    """`go_down` makes every later call to the model fail, until the patch that it is given is undone.

    `hang` makes its work on the last prompt wait for an event.
    """

    source: Source
    go_down: Callable[[pytest.MonkeyPatch], None]
    hang: Callable[[pytest.MonkeyPatch, threading.Event], None]
    cache: Path | None = None

    def open(self) -> Backend:
        return open_backend(self.source, self.cache, self.cache / "limits")


def raising(error):
    def fail(*arguments):
        raise error

    return fail


def hosted(folder, server):
    def refuse_the_rows(seen):
        return (401, {"error": "no"}, {}) if seen.prompt in ASK.prompts else None

    def hang(patch, release):
        patch.setattr(server, "fault", lambda seen: seen.prompt == ASK.prompts[-1] and release.wait(60) and None)

    return Model(source_of(server.provider()), lambda patch: patch.setattr(server, "fault", refuse_the_rows), hang)


def python(folder, server):
    def hang(patch, release):
        patch.setitem(sys.modules, "release_by_tests", release)
        patch.setenv("AGENT_HANGS_ON", ASK.prompts[-1])

    (folder / "agent.py").write_text(AGENT)
    entry = {"id": "m", "provider": "python", "call": "agent:predict", "cutoff": CUTOFF}
    study = loaded(write_study(folder, made_up_rows(4), models=[entry]))
    return Model(study.models["m"].source, lambda patch: patch.setenv("AGENT_IS_DOWN", "1"), hang)


def local(folder, server):
    score = Scorer.score

    def hang(patch, release):
        def in_two_batches(self, prompts, request):
            *first, last = sorted(
                (item for batch in score(self, prompts, request) for item in batch), key=lambda x: x[0]
            )
            yield first
            release.wait(60)
            yield [last]

        patch.setattr(Scorer, "score", in_two_batches)

    save_model(folder / "weights")
    source = Source(id="m", name="weights", folder=folder / "weights")
    return Model(
        source, lambda patch: patch.setattr(LazyScorer, "_load", raising(ModelError("It did not load."))), hang
    )


@pytest.fixture(params=sorted(KINDS.keys() - {"imported"}))
def model(request, tmp_path, server):
    """A new kind of backend fails here until it has a function above."""
    model = {"hosted": hosted, "python": python, "local": local}[request.param](tmp_path, server)
    assert kind_of(model.source) is KINDS[request.param]
    model.cache = tmp_path / "cache"
    return model


def test_a_question_is_missing_until_it_is_fetched_and_then_needs_no_model(model, monkeypatch):
    backend = model.open()
    assert [(each.status, each.signal) for each in backend.read(ASK)] == [("missing", None)] * 4
    backend.fetch([Ask(ASK.prompts[:3], tokens=False)])
    assert [each.status for each in backend.read(ASK)] == ["replied"] * 3 + ["missing"]
    assert backend.quote([ASK]).calls == 1
    backend.fetch([ASK])
    signals = [each.signal for each in backend.read(ASK)]
    assert None not in signals

    model.go_down(monkeypatch)
    reopened = model.open()
    assert reopened.quote([ASK]).calls == 0
    reopened.fetch([ASK])
    assert [(each.status, each.signal) for each in reopened.read(ASK)] == [("replied", each) for each in signals]


def test_replies_are_reported_while_another_is_still_awaited(model, monkeypatch):
    backend, release, reports = model.open(), threading.Event(), []
    backend.fetch([Ask(ASK.prompts[:1], tokens=False)])
    model.hang(monkeypatch, release)

    def on_stored(prompts):
        assert threading.current_thread() is threading.main_thread()
        assert all(each.signal is not None for each in backend.read(Ask(prompts, tokens=False)))
        reports.append(sorted(prompts))
        if sum(map(len, reports)) == 2:
            release.set()

    backend.on_stored = on_stored
    backend.fetch([ASK])
    assert sorted(prompt for report in reports for prompt in report) == ASK.prompts[1:]
    assert reports[-1] == ASK.prompts[-1:]


def test_cancelling_abandons_a_call_that_hangs_and_keeps_the_other_replies(model, monkeypatch):
    monkeypatch.setattr("recall_pipeline.backends.waiting.GRACE_SECONDS", 0.05)
    backend, release, reported = model.open(), threading.Event(), []
    model.hang(monkeypatch, release)
    backend.on_stored = reported.extend
    backend.cancelled = lambda: len(reported) == 3
    with pytest.raises(Stopped):
        backend.fetch([ASK])
    assert [each.status for each in backend.read(ASK)] == ["replied"] * 3 + ["missing"]
    release.set()
    reopened = model.open()
    reopened.fetch([ASK])
    assert [each.status for each in reopened.read(ASK)] == ["replied"] * 4
    assert len(reported) == 3


@pytest.mark.parametrize("error", [ModelError, KeyboardInterrupt])
def test_a_forecast_that_fails_or_is_interrupted_seals_nothing_and_the_next_answers(model, tmp_path, error):
    rows = pd.DataFrame({"prompt": ASK.prompts, "date": str(day(5)), "subject": list("ABCD"), "return": None})
    ledger, backend = Ledger.of(Store.at(tmp_path)), model.open()
    questions = open_questions(ledger, rows, model.source, backend.abilities())
    with at(5), pytest.MonkeyPatch.context() as patch, pytest.raises(error):
        if error is KeyboardInterrupt:
            patch.setattr(backend, "fetch", raising(error))
        else:
            model.go_down(patch)
        questions.ask(BackendRunner(backend), TimeLimit())
    assert ledger.length == 0
    with at(5):
        questions.ask(BackendRunner(model.open()), TimeLimit())
    assert ledger.lines()["signal"].notna().tolist() == [True] * 4
