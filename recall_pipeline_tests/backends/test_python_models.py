"""A Python function as a model. Each function here is written to a file, as a user's is."""

import asyncio
import datetime as dt
import os
import py_compile
import re
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from zoneinfo import ZoneInfo

import pytest

from recall_pipeline import InputError, ModelError, open_model
from recall_pipeline.asking.questions import as_questions, questions
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.backends.budget.spending import SpendingCounters
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.errors import BudgetExceeded, Stopped
from recall_pipeline.rows.inputs import checked_inputs
from recall_pipeline.study.entries import DEFAULT_INSTRUCTION
from recall_pipeline_tests.backends.hosted.hosted_support import answers
from recall_pipeline_tests.support.common import CUTOFF, files_holding, loaded
from recall_pipeline_tests.support.studies import made_up_rows, write_study

ASK = Ask([f"Case {n} went" for n in range(6)], tokens=False)
KEY = "sk-live-SECRET-0123456789"
# Every function can reach this list, through the module that it is put in.
SEEN = []
HEADER = "import sys\nSEEN = sys.modules['seen_by_tests'].SEEN\n"


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    SEEN.clear()
    monkeypatch.setitem(sys.modules, "seen_by_tests", sys.modules[__name__])


def write(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(HEADER + textwrap.dedent(text))


def returning(expression):
    return f"def predict(prompt, as_of):\n    SEEN.append((prompt, as_of))\n    return {expression}\n"


def study_in(folder, model=None, rows=None, limits=None, **settings):
    entry = {"id": "agent", "provider": "python", "call": "agent:predict", "cutoff": CUTOFF, **(model or {})}
    providers = {"python": limits} if limits else {}
    return loaded(write_study(folder, rows or made_up_rows(4), models=[entry], providers=providers, **settings))


def opened(folder, text=None, model=None, spending=None, **limits):
    if text:
        write(folder, "agent.py", text)
    source = study_in(folder, model, limits=limits).models["agent"].source
    return open_backend(source, folder / "cache", spending=spending)


def signals(model, ask=ASK):
    return [prediction.signal for prediction in answers(model, ask)]


@pytest.mark.parametrize(
    ("result", "scale", "form", "signal"),
    [
        ("'Direction: -1\\nConfidence: 0.8'", None, "direction", -0.8),
        ("-2.5", None, "direction", -2.5),
        ("__import__('numpy').float32(0.5)", None, "direction", 0.5),
        ("1", [1, 5], "direction", -2),
        ("'Rating: 4/5'", [1, 5], "direction", 1),
        ("6", [1, 5], "direction", None),
        ("1.5", "return", "direction", 0.015),
        ("1", [1, 5], "past direction", 1),
        ("-3", [1, 5], "size", -0.03),
        ("'Answer: B'", [1, 5], "choice", -1),
        ("1", None, "choice", None),
        ("None", None, "direction", None),
        ("float('inf')", None, "direction", None),
        ("'\\ud800'", None, "direction", None),
    ],
)
def test_text_and_numbers_are_read_and_asked_for_once(tmp_path, result, scale, form, signal):
    ask = Ask(["It went"], form=form)
    for _ in range(2):
        assert signals(opened(tmp_path, returning(result), {"scale": scale} if scale else {}), ask) == [signal]
    assert len(SEEN) == 1


def test_on_yes_or_no_rows_a_number_is_a_probability(tmp_path):
    write(tmp_path, "agent.py", returning("0.2"))
    source = study_in(tmp_path).models["agent"].source.for_rows(False, yes_no=True)
    found = answers(open_backend(source, tmp_path), ASK)[0]
    assert (found.direction, found.probability) == (-1, 0.2)


def test_as_of_is_the_entry_except_under_the_mask(tmp_path):
    write(tmp_path, "agent.py", returning("as_of.day if as_of else 0"))
    days = ["2020-12-30", "2021-07-01", "2021-07-02"]
    rows = [{"prompt": "ACME went", "date": day, "subject": "ACME", "return": 0.01} for day in days]
    rows[-1]["return"] = None
    study = study_in(tmp_path, rows=rows, timezone="America/New_York", masked={})
    inputs, runner = checked_inputs(study), BackendRunner(open_backend(study.models["agent"].source, tmp_path))
    lines = runner.answers(questions(inputs.rows, study.settings.recall, study.settings.masked))
    said = lines["reply"].astype(float).groupby(lines["arm"]).agg(list).to_dict()
    assert said == {"forecast": [30, 1], "recall": [30, 1], "masked": [0, 0], "masked-year": [0, 0]}
    assert runner.answers(as_questions("forecast", inputs.open_rows, tokens=False))["signal"].tolist() == [2]
    end_of_day = dt.datetime(2021, 7, 2, 23, 59, 59, tzinfo=ZoneInfo("America/New_York"))
    assert SEEN[-1] == (f"ACME went\n\n{DEFAULT_INSTRUCTION}", end_of_day)

    # Once its outcome is in, the open row is not asked again.
    rows[-1]["return"] = 0.02
    SEEN.clear()
    resolved = checked_inputs(study_in(tmp_path, rows=rows, timezone="America/New_York")).rows
    assert (runner.answers(as_questions("forecast", resolved))["signal"].tolist(), SEEN) == ([30, 1, 2], [])


@pytest.mark.parametrize(
    ("failure", "problem"),
    [
        (f"raise KeyError({KEY!r})", "it raised KeyError at line 6 of agent.py ('[key]')"),
        ("sys.exit(1)", "it raised SystemExit at line 6 of agent.py (1)"),
        ("return {1}", "it returned a set, which holds no text or number to read"),
        ("return False", "it returned a bool, which holds no text or number to read"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_failure_costs_one_row_and_is_asked_again(tmp_path, caplog, kind, failure, problem):
    lines = [
        f"{kind} predict(prompt, as_of):",
        "SEEN.append(prompt)",
        "if len(SEEN) == 3:",
        f"    {failure}",
        "return 1",
    ]
    found = answers(opened(tmp_path, "\n    ".join(lines)), ASK)
    assert [each.signal for each in found] == [1, 1, None, 1, 1, 1]
    assert [each.status for each in found] == ["replied"] * 2 + ["failed"] + ["replied"] * 3
    assert found[2].problem == problem
    assert problem in caplog.text
    assert "SECRET" not in caplog.text
    assert (signals(opened(tmp_path)), len(SEEN)) == ([1] * 6, 7)


def test_a_function_that_never_answers_is_given_up(tmp_path):
    with pytest.raises(ModelError, match=r"failed on every call: it raised ZeroDivisionError at line 5 of agent\.py"):
        opened(tmp_path, returning("1 / 0")).fetch([Ask([str(n) for n in range(500)])])
    assert len(SEEN) == 40


AGENTS = """
    import dataclasses, enum, typing
    from types import SimpleNamespace
    import numpy as np, pandas as pd
    from pydantic import BaseModel
    class View(BaseModel):
        signal: str
        confidence: float
    class Message(BaseModel):
        content: typing.Any
        type: str = "ai"
    class Side(str, enum.Enum):
        DOWN = "bearish"
    Order = enum.Enum("Order", ["BUY", "SELL"])
    @dataclasses.dataclass
    class Run:
        output: object
    def predict(prompt, as_of):
        return eval(prompt.partition("\\n")[0])
"""
OBJECTS = {
    "{'signal': 'bearish', 'confidence': 0.7}": -0.7,
    "{'signal': Side.DOWN, 'confidence': np.float64(55), 'client': object()}": -0.55,
    "{'signal': -0.4, 'reasoning': 'Orders are up.'}": -0.4,
    "{'signal': -0.5, 'confidence': 0.8}": -0.4,
    "{'signal': -0.5, 'confidence': 'low'}": None,
    "{'label': 'LABEL_0', 'score': 0.9}": None,
    # Its digits and its exponent look like a key.
    "{'signal': -1.2345678901234568e-05}": -1.2345678901234568e-05,
    "{'probability': 1.2345678901234568e-05}": -0.999975308642,
    "{'signal': 'bearish', 'content': 'Direction: 1'}": None,
    "View(signal='bearish', confidence=0.7)": -0.7,
    "Run(View(signal='bearish', confidence=0.7))": -0.7,
    "Message(content='Direction: -1' + chr(10) + 'Confidence: 0.7')": -0.7,
    "Message(content=[{'type': 'thinking', 'thinking': 'Up'}, {'type': 'text', 'text': 'Down'}])": -1,
    "{'messages': [Message(content='Direction: 1'), Message(content='Direction: -1')]}": -1,
    "SimpleNamespace(choices=[SimpleNamespace(message=SimpleNamespace(content='Down'))])": -1,
    "{'state': 1}, 'down'": -1,
    "'down', 0.7": -0.7,
    "np.int64(-1)": -1,
    "np.array([-0.5])": -0.5,
    "np.where(True, -1, 1)": -1,
    "pd.Series([-0.5])": -0.5,
    "Side.DOWN": -1,
    "Order.SELL": -1,
    "'-0.5'": -0.5,
    "'SELL'": -1,
    "np.array([0.3, 0.7])": None,
    "0.3, 0.7": None,
    "np.array([False])": None,
    "{'error': 'The feed is down.'}": None,
}


def test_what_agents_return_is_read(tmp_path):
    found = signals(opened(tmp_path, AGENTS), Ask(list(OBJECTS), tokens=False))
    assert dict(zip(OBJECTS, found, strict=True)) == OBJECTS


@pytest.mark.parametrize("ending", ["return", "raise ValueError"])
@pytest.mark.parametrize(
    "spelled",
    [
        "os.environ['EARLY_KEY']",
        "os.environ.pop('EARLY_KEY')",
        "os.environ.setdefault('LATE_API_KEY', PLAIN[::-1])",
        "urllib.parse.quote(os.environ['EARLY_KEY'], safe='')",
        "base64.b64encode(os.environ['EARLY_KEY'].encode()).decode()",
        "os.environ['EARLY_KEY'].encode().hex()",
        # These are in no variable.
        "'sk-proj-' + 'abcd' * 5",
        "'0a1b' * 8",
        "'apikey=' + PLAIN.upper()[::-1]",
    ],
)
def test_a_key_is_neither_stored_nor_shown(tmp_path, monkeypatch, caplog, ending, spelled):
    monkeypatch.setattr(os, "environ", {**os.environ, "EARLY_KEY": "plain/words+only=here"})
    text = f"""
        import base64, os, urllib.parse
        PLAIN = "some-other-words"
        def predict(prompt, as_of):
            if prompt.startswith("Fine"):
                return 1
            SEEN.append({spelled})
            {ending}("No quota for " + SEEN[0] + " today")
    """
    found = answers(opened(tmp_path, text), Ask(["Fine", "Not"], tokens=False))[1]
    assert re.search(r"No quota for (apikey=)?\[key\] today", found.content or found.problem)
    assert SEEN[0] not in caplog.text
    assert not files_holding(tmp_path / "cache", SEEN[0])


COUNTING = """
    import asyncio, time
    running = []
    {kind} predict(prompt, as_of):
        running.append(prompt)
        SEEN.append(len(running))
        {sleep}(0.1)
        running.pop()
        return 1
"""


@pytest.mark.parametrize(("kind", "sleep"), [("def", "time.sleep"), ("async def", "await asyncio.sleep")])
@pytest.mark.parametrize(("limits", "most"), [({}, 1), ({"max_concurrency": 3}, 3)])
def test_max_concurrency(tmp_path, kind, sleep, limits, most):
    assert signals(opened(tmp_path, COUNTING.format(kind=kind, sleep=sleep), **limits)) == [1] * 6
    assert max(SEEN) == most


@pytest.mark.parametrize("call", ["agent:predict", "agent:blocking", "agent:wrapped"])
def test_async_code_works_inside_a_running_loop(tmp_path, call):
    text = """
        import asyncio
        async def predict(prompt, as_of):
            SEEN.append(asyncio.get_running_loop())
            return 1
        wrapped = lambda prompt, as_of: predict(prompt, as_of)
        def blocking(prompt, as_of):
            return asyncio.run(predict(prompt, as_of))
    """

    async def notebook():
        return signals(opened(tmp_path, text, {"call": call}))

    assert asyncio.run(notebook()) == [1] * 6
    if call == "agent:predict":
        assert signals(opened(tmp_path), Ask(["Later"])) == [1]
        assert len(set(SEEN)) == 1  # A client that the module keeps would fail on a second loop.


def test_an_object_that_is_tied_to_its_thread_works(tmp_path):
    text = "import sqlite3\ndb = sqlite3.connect(':memory:')\n" + returning("db.execute('SELECT 2').fetchone()[0]")
    assert signals(opened(tmp_path, text)) == [2] * 6


def test_cancelling_ends_a_call_that_hangs_and_keeps_the_replies(tmp_path, monkeypatch):
    monkeypatch.setattr("recall_pipeline.backends.waiting.GRACE_SECONDS", 0.1)
    text = """
        import asyncio
        async def predict(prompt, as_of):
            SEEN.append(prompt)
            await asyncio.sleep(600 if len(SEEN) == 3 else 0)
            return 1
    """
    model = opened(tmp_path, text)
    model.cancelled = lambda: len(SEEN) == 3
    with pytest.raises(Stopped):
        model.fetch([ASK])
    assert opened(tmp_path).quote([ASK]).calls == 4


def test_a_slow_reply_is_stored_before_the_next_call(tmp_path):
    model = opened(tmp_path, "import time\n" + returning("time.sleep(0.06) or SEEN[0]()"))
    SEEN.append(lambda: model.quote([ASK]).calls)
    assert signals(model) == [6, 5, 4, 3, 2, 1]


def test_max_calls_covers_all_python_models_of_a_run(tmp_path):
    counters = SpendingCounters()
    opened(tmp_path, returning("1"), spending=counters, max_calls=11).fetch([ASK])
    with pytest.raises(BudgetExceeded, match=r"Raise max_calls under \[providers\.python\]"):
        opened(tmp_path, model={"revision": "2"}, spending=counters, max_calls=11).fetch([ASK])
    assert len(SEEN) == 6


def test_an_edit_to_any_imported_file_renews_the_cache_and_a_comment_does_not(tmp_path, caplog):
    def now(**model):
        SEEN.clear()
        backend = opened(tmp_path, model=model)
        identity = study_in(tmp_path, model).models["agent"].source.identity()
        return signals(backend)[0], len(SEEN), backend.abilities().revision, identity

    write(tmp_path, "agent.py", "from tools import view\n" + returning("view.VALUE"))
    write(tmp_path, "tools/view.py", "from .numbers import VALUE")
    write(tmp_path, "tools/numbers.py", "VALUE = 1")
    _, _, revision, identity = now()
    write(tmp_path, "tools/numbers.py", "# Why.\nVALUE = (\n    1\n)")
    write(tmp_path, "unused.py", "VALUE = 5")
    assert now() == (1, 0, revision, identity)

    # The size and the time stay the same, so Python would trust its bytecode.
    numbers = tmp_path / "tools" / "numbers.py"
    py_compile.compile(numbers)
    before = numbers.stat()
    numbers.write_text(numbers.read_text().replace("1", "2"))
    os.utime(numbers, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = now()
    assert changed[:2] == (2, 6)
    assert changed[2] != revision
    assert changed[3] != identity
    assert f'keep them with revision = "{revision}"' in caplog.text
    assert now(revision=revision)[:3] == (1, 0, revision)
    assert now(revision="new data")[:2] == (2, 6)


def test_two_studies_with_like_named_modules_each_get_their_own(tmp_path):
    text = """
        import importlib, time
        def predict(prompt, as_of):
            time.sleep(0.01)
            import tools
            return tools.VALUE + importlib.import_module("plugin").VALUE
    """
    models = []
    for value in (1, 2):
        write(tmp_path / str(value), "tools.py", f"VALUE = {value}")
        write(tmp_path / str(value), "plugin.py", f"VALUE = {10 * value}")
        models.append(opened(tmp_path / str(value), text))
    path = list(sys.path)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(signals, models)) == [[11] * 6, [22] * 6]
    assert signals(models[0], Ask(["Again"])) == [11]
    assert (sys.path, {"agent", "tools", "plugin"} & set(sys.modules)) == (path, set())


@pytest.mark.parametrize("folder", ["code", "site-packages"])
def test_a_module_on_the_path_is_found_unless_one_is_beside_the_study(tmp_path, monkeypatch, folder):
    package = f"firm_{time.monotonic_ns()}"
    write(tmp_path / folder, f"{package}/agents.py", "class Agent:\n    run = lambda self, p, t: 1\nagent = Agent()")
    monkeypatch.syspath_prepend(tmp_path / folder)
    model = {"call": f"{package}.agents:agent.run"}
    assert signals(opened(tmp_path, model=model)) == [1] * 6
    write(tmp_path, f"{package}/agents.py", "class agent:\n    run = lambda p, t: 2")
    assert signals(opened(tmp_path, model=model)) == [2] * 6


@pytest.mark.parametrize(
    ("text", "model", "message"),
    [
        ("", {"call": "agent.py"}, r'must be "package\.module:function"'),
        ("", {"call": "../agent:predict"}, r'must be "package\.module:function"'),
        ("", {"call": "agnet:predict"}, r"there is no agnet\.py in"),
        ("", {"call": "os:getenv"}, "no standard module"),
        ("def forecast(prompt, as_of): ...", {}, r"agent\.py has no predict"),
        ("def predict(prompt): ...", {}, r"can't be called as predict\(prompt, as_of\)"),
        ("predict = 3", {}, "can't be called"),
        ("def predict(:", {}, r"SyntaxError at line 3 of agent\.py"),
        ("import not_installed_anywhere", {}, "Install not_installed_anywhere"),
        (f"raise ValueError({KEY!r})", {}, r"ValueError at line 3 of agent\.py \(\[key\]\)\. To see more"),
        ("", {"system_prompt": "Be brief.", "temperature": 1}, "remove system_prompt, temperature"),
        ("", {"provider": "openai"}, 'add provider = "python"'),
    ],
)
def test_a_bad_call_says_what_is_wrong(tmp_path, text, model, message):
    with pytest.raises(InputError, match=message) as raised:
        opened(tmp_path, text or returning("1"), model)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limits": {"max_call": 3}}, r"`providers\.python\.max_call`\. Did you mean `max_calls`"),
        ({"limits": {"timeout": 3}}, "The keys here are max_concurrency, max_calls"),
        ({"limits": {"base_url": "http://127.0.0.1:1/v1"}}, "give this server's table another name"),
        ({"watch": [{"provider": "python"}]}, "can't be watched"),
        ({"reference": "agent"}, "can't be the reference"),
    ],
)
def test_settings_that_cannot_apply_are_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        study_in(tmp_path, **settings)


def test_open_model_keeps_folders_apart(tmp_path, monkeypatch):
    for value in (1, 2):
        write(tmp_path / str(value), "agent.py", returning("int(open('data').read())"))
        monkeypatch.chdir(tmp_path / str(value))
        (tmp_path / str(value) / "data").write_text(str(value))
        assert signals(open_model("agent", "python", call="agent:predict", max_concurrency=2)) == [value] * 6
