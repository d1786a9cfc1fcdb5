"""Write small studies."""

import datetime as dt
import json
import random
from pathlib import Path

_NOUNS = ["orders", "profit", "margin", "demand", "costs", "hiring", "exports", "prices", "loans", "sales"]
WORDS = [*_NOUNS, "rose", "fell", "held", "slowed", "doubled"]


def made_up_rows(count: int, per_date: int = 1, days_apart: int = 7, seed: int = 0) -> list[dict]:
    """Rows from 2018-01-05 on, whose words say nothing about their outcomes."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        day = dt.date(2018, 1, 5) + dt.timedelta(days=days_apart * (number // per_date))
        prompt = f"Case {number}: {' '.join(draw.choices(WORDS, k=10))}. The stock went"
        direction = draw.choice([1, -1])
        rows.append(
            {"prompt": prompt, "target_direction": direction, "date": str(day), "subject": f"S{number % per_date}"}
        )
    return rows


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)


def write_study(folder: Path, rows: list[dict] | Path, **settings: object) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(rows, list):
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {"rows": "rows.jsonl" if isinstance(rows, list) else rows, **settings}
    (folder / "study.toml").write_text("".join(f"{key} = {_toml(value)}\n" for key, value in settings.items()))
    return folder / "study.toml"
