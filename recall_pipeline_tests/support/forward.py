"""A made-up market whose days can be opened, forecast on their own mornings, and resolved."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import time_machine

from recall_pipeline.asking import imported
from recall_pipeline.cli.main import main
from recall_pipeline.forward.matching import StudyRows
from recall_pipeline.forward.open_questions import OpenQuestions
from recall_pipeline.forward.versions import ModelVersion
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.study.layout import Layout
from recall_pipeline_tests.support.common import hosted_study
from recall_pipeline_tests.support.stand_in import Pretender

SUBJECTS = 10
FIRST_DAY = dt.date(2024, 1, 1)


def day(number):
    return FIRST_DAY + dt.timedelta(days=number)


def at(number, hour=12):
    """Sets the clock to that day, in UTC."""
    return time_machine.travel(dt.datetime.combine(day(number), dt.time(), dt.UTC) + dt.timedelta(hours=hour))


def study_rows(rows, timezone="UTC"):
    table = read_rows(pd.DataFrame(rows), Layout(timezone=timezone))
    return StudyRows.of(table[~table["is_open"]], table[table["is_open"]], timezone)


def open_questions(ledger, rows, source, abilities=imported.ABILITIES, sees_present=False, timezone="UTC"):
    version = ModelVersion.of(source, abilities, ledger.lines())
    return OpenQuestions.of(ledger, study_rows(rows, timezone), source, version, sees_present)


class Market:
    def __init__(self, folder, server, days=80):
        self.folder, self.out, self.server, self.settings = folder, folder / "out", server, {}
        returns = np.random.default_rng(0).normal(0, 0.02, (days, SUBJECTS)).round(5)
        self.rows = [
            {
                "prompt": f"News of S{subject} on day {number}. The stock went",
                "date": str(day(number)),
                "outcome_date": str(day(number + 1)),
                "subject": f"S{subject}",
                "return": returns[number, subject],
            }
            for number in range(days)
            for subject in range(SUBJECTS)
        ]

    def model(self, skill, seed=1, until=None):
        """Its confidence has this correlation with the returns, up to the day `until`."""
        noise = np.random.default_rng(seed).normal(size=len(self.rows))
        skills = np.where(np.arange(len(noise)) < SUBJECTS * (until or len(noise)), skill, 0)
        views = skills * np.array([row["return"] for row in self.rows]) / 0.02 + np.sqrt(1 - skills**2) * noise
        replies = {
            row["prompt"]: f"Direction: {1 if view > 0 else -1}\nConfidence: {0.5 + min(abs(view), 4) / 8:.3f}"
            for row, view in zip(self.rows, views, strict=True)
        }
        return Pretender(lambda prompt: replies.get(prompt, 1), logprobs=None)

    def rows_with(self, resolved, open_days=0):
        rows = [dict(row) for row in self.rows[: SUBJECTS * (resolved + open_days)]]
        for row in rows[SUBJECTS * resolved :]:
            row |= {name: None for name in ("return", "tradable_return") if name in row}
        return rows

    def write(self, rows, **settings):
        self.settings |= settings
        self.study = hosted_study(self.folder, self.server, rows, **self.settings)

    def forecast(self, number, *options, code=0):
        with at(number):
            assert main(["forecast", str(self.study), "--out", str(self.out), *options]) == code

    def forecasts(self):
        return pd.read_csv(self.out / "forecasts.csv")

    def ledger(self):
        return pd.DataFrame(map(json.loads, (self.out / "ledger" / "ledger.jsonl").read_text().splitlines()))

    def asked(self, model_id=None):
        """The prompts of rows that the server has been sent, repeats included."""
        seen = [each for each in self.server.seen if each.body and model_id in (None, each.body.get("model"))]
        return [each.prompt for each in seen if "News of" in each.prompt]
