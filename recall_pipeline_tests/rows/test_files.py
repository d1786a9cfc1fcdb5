import csv
import datetime as dt
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline import InputError
from recall_pipeline.rows import reader as rows_module
from recall_pipeline.rows.reader import read_corpus, read_rows
from recall_pipeline.study.layout import Layout
from recall_pipeline.tables import file_formats

PROMPTS = ['Café; "costs", rose\nand then', "Orders fell", "No change"]
DAYS = [dt.date(2024, 3, 31), dt.date(2024, 4, 2), dt.date(2024, 12, 1)]
CLEAN = pd.DataFrame({"prompt": PROMPTS, "target_direction": [1, -1, 0], "date": list(map(str, DAYS))})


def read(tmp_path, name, content, **layout):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(tmp_path / name, Layout(**layout))


def as_tuples(rows):
    return list(zip(rows["row_id"], rows["prompt"], rows["target_direction"], rows["date"].dt.date, strict=True))


def workbook():
    file = io.BytesIO()
    CLEAN.assign(date=DAYS).to_excel(file, index=False, startrow=3, startcol=1)
    return file.getvalue()


def spelled(pattern):
    return CLEAN.assign(date=[day.strftime(pattern) for day in DAYS]).to_csv(index=False)


SAME = {
    "rows.jsonl": CLEAN.to_json(orient="records", lines=True),
    "rows.json": CLEAN.to_json(orient="records", indent=2),
    "rows.parquet": CLEAN.assign(date=pd.to_datetime(DAYS)).to_parquet(),
    "rows.xlsx": workbook(),
    "rows.tsv": CLEAN.to_csv(index=False, sep="\t"),
    "semicolons.csv": CLEAN.to_csv(index=False, sep=";"),
    "bom.CSV": CLEAN.to_csv(index=False).encode("utf-8-sig"),
    "windows.csv": CLEAN.to_csv(index=False).replace("\n", "\r\n").encode("cp1252"),
    "utf16.tsv": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "headers.csv": CLEAN.to_csv(index=False, header=[" Prompt", "Target Direction", "DATE"]),
    "title.csv": f"My questions, by date\n\n{CLEAN.to_csv(index=False)},,\n\n",
    "words.csv": CLEAN.assign(target_direction=["Up", " DOWN", "flat"]).to_csv(index=False),
    "floats.csv": CLEAN.assign(target_direction=[1.0, -1.0, 0.0]).to_csv(index=False),
    "european.csv": spelled("%d.%m.%Y"),
    "american.csv": spelled("%m/%d/%Y %H:%M"),
    "written.csv": spelled("%B %d, %Y"),
    "compact.csv": spelled("%Y%m%d"),
    "zoned.csv": spelled("%Y-%m-%dT23:30:00-05:00"),
}


@pytest.fixture
def either_reader(monkeypatch):
    """As for a large file: Arrow takes what it can, and leaves the rest to the careful readers."""
    monkeypatch.setattr(file_formats, "LARGE_FILE_BYTES", 0)


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, either_reader, name):
    assert as_tuples(read(tmp_path, name, SAME[name])) == list(zip("012", PROMPTS, [1, -1, 0], DAYS, strict=True))


@given(
    st.lists(
        st.tuples(
            st.text('ab ,;"\n\t|é=', min_size=1).filter(str.strip), st.dates(dt.date(1900, 1, 1), dt.date(2026, 1, 1))
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["%Y-%m-%d", "%d %b %Y", "%Y/%m/%d"]),
)
def test_any_prompt_survives_a_csv(tmp_path, either_reader, lines, separator, pattern):
    text = io.StringIO()
    cells = [(prompt, "up", day.strftime(pattern)) for prompt, day in lines]
    csv.writer(text, delimiter=separator).writerows([CLEAN.columns, *cells])
    expected = [(str(n), prompt.strip(), 1, day) for n, (prompt, day) in enumerate(lines)]
    assert as_tuples(read(tmp_path, "rows.csv", text.getvalue())) == expected


@given(st.binary(max_size=200) | st.text('{}[]":,\npromt1', max_size=60), st.sampled_from(file_formats.SUFFIXES))
def test_garbage_input_is_refused_by_name(tmp_path, either_reader, content, suffix):
    with pytest.raises(InputError, match="rubbish"):
        read(tmp_path, f"rubbish{suffix}", content)


def test_day_and_month_are_never_guessed(tmp_path):
    text = "prompt,target_direction,date\na,1,03/04/2024\n"
    with pytest.raises(InputError, match=r'line 2: the day and month .* date_order = "dmy"'):
        read(tmp_path, "rows.csv", text)
    assert as_tuples(read(tmp_path, "rows.csv", text, date_order="dmy"))[0][3] == dt.date(2024, 4, 3)


def test_all_problems_come_together_with_their_lines(tmp_path, either_reader):
    text = 'id,prompt,target_direction,date\na,"two\nlines",2,2024-01-01\nb,x,1,soon\na,,1,2024-01-01\nc,x,1,\n'
    with pytest.raises(InputError) as raised:
        read(tmp_path, "rows.csv", text)
    lines = str(raised.value).splitlines()
    assert [line.split(":")[0].strip() for line in lines[1:]] == ["line 2", "line 4", "line 5", "line 5", "line 6"]
    assert "duplicate id 'a', first on line 2" in str(raised.value)


def test_columns_are_mapped_and_a_template_fills_the_prompt(tmp_path):
    text = "Day,Ticker,News,Move\n2024-01-02,ACME,Up {a} lot,up\n"
    columns = {"date": "day", "subject": "ticker", "target_direction": "move"}
    rows = read(tmp_path, "rows.csv", text, columns=columns, prompt_template="{news}. {Ticker} went")
    assert (rows["prompt"][0], rows["subject"][0]) == ("Up {a} lot. ACME went", "ACME")
    with pytest.raises(InputError, match=r"no column 'news\.__class__'"):
        read(tmp_path, "rows.csv", text, columns=columns, prompt_template="{news.__class__}")


def test_nested_metadata_and_a_cutoff_line(tmp_path):
    lines = [
        {"_cutoff_date": "2024-06-30"},
        {"prompt": "a", "target_direction": 1, "metadata": {"ticker": "SPY", "published_at": "2024-01-05T10:00:00Z"}},
        {"prompt": "b", "target_direction": -1},
    ]
    rows = read(tmp_path, "rows.jsonl", "\n".join(map(json.dumps, lines)))
    assert rows["earliest"].dt.date.tolist() == [dt.date(2024, 1, 5), dt.date(2024, 7, 1)]
    assert rows["subject"].tolist() == ["SPY", ""]
    with pytest.raises(InputError, match=r"line 2: no date.*_cutoff_date"):
        read(tmp_path, "rows.jsonl", "\n".join(map(json.dumps, lines[1:])))


def test_a_corpus_needs_only_prompts(tmp_path):
    (tmp_path / "old.jsonl").write_text('{"prompt": "a"}')
    assert read_corpus(tmp_path / "old.jsonl", Layout())["prompt"].tolist() == ["a"]


@pytest.mark.parametrize(
    ("module", "limit"),
    [(rows_module, "MAX_ROWS"), (file_formats, "MAX_FILE_BYTES"), (rows_module, "MAX_PROMPT_CHARACTERS")],
)
@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet", "rows.xlsx"])
def test_limits_are_enforced(tmp_path, monkeypatch, module, limit, name):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match="over the limit"):
        read(tmp_path, name, SAME[name])
