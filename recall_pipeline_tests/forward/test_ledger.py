import hashlib
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.cli.main import main
from recall_pipeline.errors import BrokenLedger
from recall_pipeline.forward.ledger import Ledger
from recall_pipeline.store import FORMAT_VERSION, Store
from recall_pipeline_tests.support.common import ROOT, wait_until


def answers(model, numbers, subject="S"):
    times = dict.fromkeys(["date", "deadline"], pd.Timestamp("2030-01-02"))
    lines = [{"row_id": str(n), "question": f"q{n}", "signal": n / 7, **times} for n in numbers]
    who = {"model": model, "answered_as": model, "revision": "", "code": "", "wording": "w", "sees_present": False}
    return pd.DataFrame(lines).assign(**who, subject=subject, direction=1.0, probability=float("nan"))


def ledger_of(folder, count=6):
    ledger = Ledger.of(Store.at(folder))
    ledger.append(answers("m", range(count)))
    return ledger


def verify(folder, *options):
    return main(["verify", "--out", str(folder), *options])


def test_the_chain_can_be_checked_by_its_description_alone(tmp_path):
    ledger, previous = ledger_of(tmp_path), "0" * 64
    for line in ledger.path.read_bytes().splitlines():
        fields = json.loads(line)
        assert (fields["previous"], fields["hash"]) == (previous, hashlib.sha256(line[75:]).hexdigest())
        previous = fields["hash"]
    assert ledger.seal == previous


@given(st.text(st.characters(codec="utf-8")), st.floats(allow_nan=False, allow_infinity=False))
def test_any_text_and_signal_come_back(subject, signal):
    with tempfile.TemporaryDirectory() as folder:
        Ledger.of(Store.at(folder)).append(answers("m", [1], subject).assign(signal=signal))
        line = Ledger.of(Store.at(folder)).lines().iloc[0]
    assert (line["subject"], line["signal"]) == (subject, signal)


@given(st.data())
def test_any_changed_byte_is_found(data):
    with tempfile.TemporaryDirectory() as folder:
        path = ledger_of(folder, 3).path
        text = bytearray(path.read_bytes())
        place = data.draw(st.integers(0, len(text) - 2))
        text[place] = data.draw(st.integers(0, 255).filter(lambda byte: byte != text[place]))
        path.write_bytes(text)
        assert verify(folder) == 1


@pytest.mark.parametrize(
    ("order", "fault"),
    [([1, 2, 3], "line 1 is out"), ([0, 1, 3], "line 3 is out"), ([0, 2, 1, 3], "line 2 is out"), ([0, 0], "line 2")],
)
def test_a_removed_repeated_or_reordered_line_is_found(tmp_path, capsys, order, fault):
    path = ledger_of(tmp_path, 4).path
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[number] for number in order))
    assert verify(tmp_path) == 1
    assert fault in capsys.readouterr().out


def test_only_a_seal_shows_a_ledger_that_was_cut_short_or_rewritten(tmp_path):
    ledger = ledger_of(tmp_path)
    seal, whole = ledger.seal, ledger.path.read_bytes()
    ledger.append(answers("n", range(2)))
    assert verify(tmp_path, "--seal", seal.upper()) == 0
    ledger.path.write_bytes(b"".join(whole.splitlines(keepends=True)[:-1]))
    assert (verify(tmp_path), verify(tmp_path, "--seal", seal)) == (0, 1)
    ledger.path.unlink()
    assert verify(tmp_path) == 1
    Ledger.of(ledger.store).append(answers("m", range(6)).assign(signal=1.0))
    assert (verify(tmp_path), verify(tmp_path, "--seal", seal), verify(tmp_path, "--seal", seal[:8])) == (0, 1, 2)


def test_a_ledger_that_git_or_an_editor_saved_is_still_whole(tmp_path):
    ledger = ledger_of(tmp_path)
    ledger.path.write_bytes(ledger.path.read_bytes().replace(b"\n", b"\r\n").rstrip())
    Ledger.of(ledger.store).append(answers("n", [0]))
    assert verify(tmp_path, "--seal", ledger.seal) == 0
    assert Ledger.of(ledger.store).length == 7


@given(st.floats(0, 1))
def test_a_write_that_stops_at_any_byte_loses_no_whole_line_and_is_finished_later(share):
    with tempfile.TemporaryDirectory() as folder:
        ledger = ledger_of(folder)
        text = ledger.path.read_bytes()
        text = text[: round(share * len(text))]
        ledger.path.write_bytes(text)
        assert Ledger.of(ledger.store).length == text.count(b"}")
        assert ledger_of(folder).lines()["row_id"].tolist() == list("012345")
        assert ledger.path.read_bytes().startswith(text[: text.rfind(b"}") + 1])


WRITER = """
import resource, signal, sys
from recall_pipeline_tests.forward.test_ledger import Ledger, Store, answers
folder, model, batches, most_bytes = sys.argv[1:]
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(most_bytes), int(most_bytes)))
ledger = Ledger.of(Store.at(folder))
for batch in range(int(batches)):
    ledger.append(answers(model, range(20 * batch, 20 * batch + 20)))
"""


def writer(folder, model, batches, most_bytes=2**30):
    arguments = [sys.executable, "-B", "-c", WRITER, folder, model, batches, most_bytes]
    return subprocess.Popen(list(map(str, arguments)), cwd=ROOT, stderr=subprocess.DEVNULL)


@pytest.mark.slow
def test_writers_at_once_one_that_is_killed_and_one_out_of_space(tmp_path):
    store = Store.at(tmp_path)
    assert writer(tmp_path, "a", 1, most_bytes=1000).wait() == 1
    assert store.ledger.stat().st_size == 1000
    assert verify(tmp_path) == 0

    killed, others = writer(tmp_path, "killed", 10_000), [writer(tmp_path, model, 30) for model in "aab"]
    wait_until(lambda: b"killed" in store.ledger.read_bytes())
    killed.kill()
    assert [each.wait() for each in [killed, *others]] == [-9, 0, 0, 0]
    counts = Ledger.of(store).lines()["model"].value_counts()
    assert (counts["a"], counts["b"]) == (600, 600)


def test_threads_can_share_one_ledger(tmp_path):
    ledger = Ledger.of(Store.at(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: ledger.append(answers(f"m{number % 8}", range(number))), range(1, 33)))
    assert Ledger.of(ledger.store).length == sum(range(25, 33))


def test_a_later_format_is_refused_and_left_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("recall_pipeline.store.FORMAT_VERSION", FORMAT_VERSION + 1)
    monkeypatch.setattr("recall_pipeline.forward.ledger.FORMAT_VERSION", FORMAT_VERSION + 1)
    ledger_of(tmp_path)
    monkeypatch.undo()
    assert verify(tmp_path) == 2
    assert "Upgrade recall-pipeline" in capsys.readouterr().err


def test_a_ledger_that_is_cut_under_a_writer_is_not_written_to(tmp_path):
    ledger = ledger_of(tmp_path)
    ledger.path.write_bytes(b"")
    with pytest.raises(BrokenLedger, match="cut short"):
        ledger.append(answers("n", [0]))
    assert ledger.path.read_bytes() == b""
