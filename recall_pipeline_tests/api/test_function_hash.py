"""A function from a cell keeps its replies for as long as it is the same, and no longer."""

import sys

import httpx
import pytest

from recall_pipeline.study.function_hash import FunctionHash

CELL = """
import functools, random, re, sqlite3, threading
import numpy as np
import pandas as pd
from dataclasses import dataclass

WORDS = {"up": ["soars"], "down": {"sinks", "falls"}}
TABLE = pd.DataFrame({"weight": [0.1, 0.2], "tags": [["a"], ["b"]]})
PATTERN = re.compile("a+")
API_KEY = "sk-the-first-key"
UNUSED = 1
calls = []
count = 0

@dataclass
class Client:
    model: str
    api_key: str
    def ask(self, prompt):
        return len(prompt) * 3
    @property
    def size(self):
        return 7

client = Client("small", "sk-the-second-key")

@functools.cache
def tone(prompt):
    return sum(word in prompt for word in WORDS["up"]) - 4

def helper(prompt, scale=5):
    return [scale * tone(each) for each in prompt.split()] or helper("x")

def predict(prompt, as_of):
    global count
    count += 1
    calls.append(prompt)
    return helper(prompt), TABLE["weight"].sum(), PATTERN.match(prompt), client.ask(prompt), API_KEY, np.sign(1)

def made_with(value):
    return lambda prompt, as_of: value
"""


def cell(source=CELL):
    namespace = {"__name__": "__main__"}
    exec(compile(source, f"/cells/{len(source)}.py", "exec"), namespace)
    return namespace


def hash_of(function, model_id="m"):
    return FunctionHash(function, model_id).value


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("count += 1", "count += 2"),
        ("- 4", "- 6"),
        ("scale=5", "scale=6"),
        ('"soars"', '"jumps"'),
        ('"falls"', '"drops"'),
        ("0.2]", "0.3]"),
        ('"a+"', '"b+"'),
        ('"small"', '"large"'),
        ("* 3", "* 2"),
        ("return 7", "return 8"),
        ("np.sign", "np.abs"),
    ],
)
def test_an_edit_to_anything_that_it_uses_renews_it(old, new):
    assert hash_of(cell(CELL.replace(old, new))["predict"]) != hash_of(cell()["predict"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("UNUSED = 1", "\n# A comment.\nUNUSED = 2"),
        ("sk-the-first-key", "sk-a-renewed-key"),
        ("sk-the-second-key", "sk-a-renewed-key"),
    ],
)
def test_running_the_cell_again_with_no_change_that_matters_keeps_it(old, new):
    assert hash_of(cell(CELL.replace(old, new))["predict"]) == hash_of(cell()["predict"])


def test_two_closures_differ_by_whatever_they_hold():
    namespace = cell()
    values = "1, 1.0, True, '1', [1], (1,), [2], {1: 2}, {1: 3}, np.arange(3), np.arange(4), TABLE, TABLE[::-1], tone"
    values += ", random.Random(1), random.Random(2), np.random.default_rng(1), np.random.default_rng(2)"
    values += ", Client('a', ''), Client('b', ''), Client('a', '').ask, Client('b', '').ask, abs, min"
    values += ", functools.partial(helper, scale=1), functools.partial(helper, scale=2), 'a'.count, 'b'.count"
    values += ", {'token': 'BTC'}, {'token': 'ETH'}, pd.Timestamp('2020'), pd.Timestamp('2021')"
    hashes = [hash_of(namespace["made_with"](value)) for value in eval(values, namespace)]
    assert len(set(hashes)) == len(hashes)


def test_closures_over_what_cannot_be_seen_are_kept_apart_by_their_ids():
    namespace = cell()
    first, second = (namespace["made_with"](namespace["sqlite3"].connect(":memory:")) for _ in range(2))
    assert hash_of(first, "a") != hash_of(second, "b")


def test_what_a_run_changes_renews_nothing_but_what_the_user_changes_does():
    namespace = cell()
    predict, first = namespace["predict"], hash_of(namespace["predict"])
    for _ in range(2):
        found = FunctionHash(predict, "m")
        predict("a prompt", None)
        found.note_changes()
        assert hash_of(predict) == first
    namespace["calls"].clear()
    assert hash_of(predict) == first
    namespace["WORDS"]["up"].append("jumps")
    assert hash_of(predict) != first


@pytest.mark.parametrize("source", ["import mine\nf = lambda p, t: mine.tone(p)", "def f(p, t):\n import mine"])
def test_an_edit_to_the_user_s_own_module_renews_it(tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    hashes = set()
    for value in (1, 22):
        (tmp_path / "mine.py").write_text(f"def tone(prompt): return {value}")
        hashes.add(hash_of(cell(source)["f"]))
        sys.modules.pop("mine", None)
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("class A(pydantic.BaseModel):\n x: int = pydantic.Field(description='up')", "'up'", "'down'"),
        ("class A(pydantic.BaseModel):\n x: int", "x: int", "y: float"),
        ("class A:\n 'Say up.'", "up", "down"),
        ("A = pd.DataFrame({'e': [np.where(np.arange(2000) == 900, 1, 0)]})", "900", "901"),
        ("A = types.MappingProxyType({'a': 1})", "1", "2"),
        ("class W:\n pass\nA = functools.update_wrapper(W(), tone)\nA.side = 'up'", "'up'", "'down'"),
        ("A = requests.Session()\nA.params = {'model': 'small'}", "small", "large"),
    ],
)
def test_an_edit_to_a_schema_an_embedding_or_a_client_s_setting_renews_it(source, old, new):
    def hashed(text):
        return hash_of(cell(f"{CELL}\nimport pydantic, requests, types\n{text}\nf = lambda p, t: A")["f"])

    assert hashed(source) == hashed(source) != hashed(source.replace(old, new))


def test_a_client_that_was_tried_by_hand_or_a_new_wrapper_of_an_agent_renews_nothing(server):
    made_with, calls, address = cell()["made_with"], [], server.provider()["base_url"]
    client, other = (httpx.Client(base_url=each, trust_env=False) for each in (address, f"{address}/other"))
    first = FunctionHash(made_with([client, calls]), "m")
    calls.append("by the run")
    first.note_changes()
    client.get("/models")
    assert hash_of(made_with([client, calls])) == first.value != hash_of(made_with([other, calls]))
