"""Which column of a file of answers holds what, by the names that vendors, qlib and alphalens use."""

import re
from dataclasses import dataclass, replace

import numpy as np

from recall_pipeline.errors import InputError
from recall_pipeline.rows.labels import DIRECTIONS, YES_NO, Roles
from recall_pipeline.rows.times import CLOCK_NAMES, HoldingPeriod, clock_column, holds_only_clocks
from recall_pipeline.rows.totals import drop_total
from recall_pipeline.study.layout import Layout
from recall_pipeline.tables import names as vendors
from recall_pipeline.tables.cells import column_key
from recall_pipeline.tables.numbers import parse_numbers
from recall_pipeline.tables.table import InputTable

# Each as `vendors.word` spells it. Within a role, an earlier name wins.
USUAL_NAMES = {
    "model": ("model", "modelname", "modelid", "llm"),
    "arm": ("arm",),
    "id": ("id", "rowid"),
    "date": (*vendors.DATES, "entrydate", "entrytime"),
    "outcome_date": ("outcomedate", "exitdate", "exittime", "resolutiondate"),
    "subject": (*vendors.SUBJECTS, "questionid"),
    "signal": ("signal", "score", "factor", "prediction", "pred", "forecast", "sentiment", "rating"),
    "probability": ("probability", "prob"),
    "return": ("return", "forwardreturn", "fwdreturn", "fwdret", "nextreturn", "nextret", *vendors.RETURNS),
    "tradable_return": ("tradablereturn",),
    "target_direction": ("targetdirection",),
    "cutoff": ("cutoff",),
    "deadline": ("deadline",),
    "answered_at": ("answeredat",),
}
_ALTERNATIVE_ROLES = (("signal", "probability"), ("return", "target_direction"))
# These may hold returns, as qlib's does, or directions.
_LABELS = ("label", "label0", "target", "outcome")
# alphalens names each column of forward returns for its horizon, as in 5D or period_5. To it, 5m is minutes.
_FORWARD_RETURNS = re.compile(r"(?P<count>\d{1,3})(?P<unit>[DdWwMYy])|(?i:period_?)(?P<days>\d{1,3})")
# These may hold a model's answer as a word, beside a number that is only its confidence.
_WORD_NAMES = (*USUAL_NAMES["signal"], "sentimentlabel", "predictedlabel", "recommendation", "label")
# Numbers that lie on either side of one point as their words do, this often, are a scale and no confidence.
_ON_A_SCALE = 0.9
_KNOWN = {*(name for names in USUAL_NAMES.values() for name in names), *_LABELS, *map(vendors.word, CLOCK_NAMES)}
_NO_MODELS = {*_KNOWN, *vendors.FIELDS, *vendors.TEXTS, *vendors.ROW_NUMBERS, "", "index", "confidence", "weight"}
_MARKET_DATA = re.compile(r"(?i)(^|[\W_])(ret|returns?|fwd|price|vol|volume|beta|size)([\W_\d]|$)|(mkt|market).?cap")
HALF_STEP = 0.5  # Overweight lies between Hold and Buy.
SIGNAL_WORDS = {
    **DIRECTIONS,
    **YES_NO,
    **dict.fromkeys(("buy", "long", "bullish", "positive"), 1),
    **dict.fromkeys(("sell", "short", "bearish", "negative"), -1),
    **dict.fromkeys(("outperform", "overweight", "accumulate"), HALF_STEP),
    **dict.fromkeys(("underperform", "underweight", "reduce"), -HALF_STEP),
    **dict.fromkeys(("hold", "neutral", "marketperform", "equalweight"), 0),
    **dict.fromkeys(("strongbuy", "strong_buy", "verypositive", "verybullish"), 2),
    **dict.fromkeys(("strongsell", "strong_sell", "verynegative", "verybearish"), -2),
    "unknown": np.nan,
}


def is_known(name: str, layout: Layout) -> bool:
    mapped = {column_key(each) for each in layout.columns.model_dump().values() if each}
    return column_key(name) in mapped or vendors.word(name) in _KNOWN or bool(_horizon_in(name))


def _horizon_in(name: str) -> HoldingPeriod | None:
    match = _FORWARD_RETURNS.fullmatch(name.strip())
    count = int(match["count"] or match["days"]) if match else 0
    return HoldingPeriod(count, (match["unit"] or "D").upper()) if match and count else None


@dataclass(frozen=True)
class AnswerColumns:
    """`models` has the columns that each hold one model's signals.

    `period` is the horizon in the name of alphalens' column of returns.
    """

    roles: Roles
    models: list[str]
    period: HoldingPeriod | None

    @property
    def used(self) -> dict[str, str]:
        """The column of each role that has one."""
        found = {role: names[0] for role, names in self.roles.names.items() if names}
        clock = clock_column(self.roles)
        return {**found, "time of day": clock} if clock else found

    @property
    def exposures(self) -> list[str]:
        """The factors and the groups that this file has, as it spells them."""
        found = (self.roles.table.find([name]) for name in self.roles.layout.exposure_names)
        return [name for name in found if name]

    @property
    def unused(self) -> list[str]:
        taken = {*self.used.values(), *self.models, *self.exposures}
        return [name for name in dict.fromkeys(self.roles.table.header) if name and name not in taken]


def _holds_directions(table: InputTable, name: str) -> bool:
    found = parse_numbers(table.column(name), ".", DIRECTIONS | YES_NO)
    known = found.values[~np.isnan(found.values)]
    return len(known) > 0 and bool(np.isin(known, (-1, 0, 1)).all())


def _forward_returns(table: InputTable, horizon: int | None) -> str | None:
    """Return alphalens' column for the horizon that was given, or else for the shortest."""
    periods = {name: period for name in table.header if (period := _horizon_in(name))}
    names = sorted(periods, key=lambda name: periods[name].trading_days)
    return next((name for name in names if periods[name].is_named_by(horizon)), names[0] if names else None)


def _is_confidence(words: np.ndarray, numbers: np.ndarray) -> bool:
    """Return whether the numbers say how sure each word is: they are high chances, beside words of either sign."""
    both = (np.abs(words) > 0) & ~np.isnan(numbers)
    ups, numbers = words[both] > 0, numbers[both]
    if ups.all() or not ups.any() or numbers.min() < 0 or numbers.max() > 100:
        return False
    even_chance = 0.5 if numbers.max() <= 1 else 50
    middle = (np.median(numbers[ups]) + np.median(numbers[~ups])) / 2
    is_a_scale = min((numbers[ups] > middle).mean(), (numbers[~ups] < middle).mean()) >= _ON_A_SCALE
    return np.quantile(numbers, 0.25) >= even_chance and not is_a_scale


def _word_column(table: InputTable, numbers_name: str, free: list[str]) -> str | None:
    """Return the column of words whose confidence these numbers are, as a classifier's `label` and `score` are."""
    others = [name for name in free if name != numbers_name and vendors.word(name) in _WORD_NAMES]
    for name in others:
        # A label of up or down is an outcome.
        if vendors.word(name) == "label" and _holds_directions(table, name):
            continue
        words = parse_numbers(table.column(name), ".", SIGNAL_WORDS)
        if words.worded.mean() > 0.5:
            by_mark = (parse_numbers(table.column(numbers_name), mark) for mark in ".,")
            if _is_confidence(words.values, min(by_mark, key=lambda found: found.bad.sum()).values):
                return name
    return None


def _by_name(table: InputTable, layout: Layout) -> dict[str, str | None]:
    """Return each role's column, where the user named it or it has the role's own name."""
    found = {}
    for role in USUAL_NAMES:
        mapped = getattr(layout.columns, role)
        # The study's [columns] may describe its rows and not this file, so each applies only if it fits.
        found[role] = None if mapped == "" else table.find([mapped or role, role])
    return found


def find_columns(table: InputTable, layout: Layout) -> AnswerColumns:
    """Find each role's column, and drop a line of totals from the table."""
    named = _by_name(table, layout)
    factors = [table.find([name]) for name in layout.factors]
    free = [name for name in table.header if name not in named.values() and name not in factors]
    days = [name for name in free if table.header.count(name) > 1 or not holds_only_clocks(table.column(name))]
    # Where the file says what its signal or its outcome is, a column that only might be one is left alone.
    decided = [role for pair in _ALTERNATIVE_ROLES if any(named[role] for role in pair) for role in pair]
    if "," in (layout.columns.signal or "") and not table.find([layout.columns.signal or ""]):
        # The setting lists a column for each model.
        named["signal"] = None
        decided += ["signal", "probability"]
    found = dict(named)
    for role, usual in USUAL_NAMES.items():
        if not named[role] and role not in decided and getattr(layout.columns, role) != "":
            found[role] = vendors.first_of(days if role in ("date", "outcome_date") else free, usual)
    if found["date"]:  # Before any column's values decide its role.
        drop_total(table, table.column(found["date"]))
    if found["signal"] and not named["probability"]:
        found["probability"] = None  # Beside a signal, it may be a confidence.
    numbers = found["signal"] or found["probability"]
    is_chosen = layout.columns.signal or layout.columns.probability
    if numbers and not is_chosen and (words := _word_column(table, numbers, free)):
        found |= {"signal": words, "probability": None}
        free.remove(words)
    label = vendors.first_of(free, _LABELS) or _forward_returns(table, layout.horizon)
    if label and "return" not in decided:
        role = "target_direction" if _holds_directions(table, label) else "return"
        if found["return"]:
            raise InputError(
                f"{table.place}: the outcome may be {label!r} or {found['return']!r}. "
                f'Give columns.{role} = "{label}" or columns.return = "{found["return"]}".'
            )
        found[role] = label
    roles = Roles(table, layout, {role: [name] if name else [] for role, name in found.items()})
    return AnswerColumns(roles, [], _horizon_in(found["return"] or ""))


def with_model_columns(columns: AnswerColumns) -> AnswerColumns:
    """Find a column of signals for each model: those that the user lists, or else two or more of numbers."""
    table = columns.roles.table
    listed = (columns.roles.layout.columns.signal or "").split(",")

    def holds_signals(name: str) -> bool:
        if vendors.word(name) in _NO_MODELS or _MARKET_DATA.search(name) or _horizon_in(name):
            return False
        by_decimal_mark = (parse_numbers(table.column(name), mark, SIGNAL_WORDS) for mark in ".,")
        return any(np.count_nonzero(~np.isnan(found.values)) > found.bad.sum() for found in by_decimal_mark)

    if len(listed) > 1:
        models = [table.find([name]) or "" for name in listed]
        return replace(columns, models=models if all(models) else [])
    models = list(filter(holds_signals, columns.unused))
    return replace(columns, models=models if len(models) > 1 else [])


def require_columns(columns: AnswerColumns, needs_outcomes: bool = True) -> None:
    roles = columns.roles
    present = {
        "date": roles.has("date"),
        "signal": roles.has("signal") or roles.has("probability") or bool(columns.models),
        "return": not needs_outcomes or roles.has("return") or roles.has("target_direction"),
    }
    missing = [role for role, is_present in present.items() if not is_present]
    if missing:
        others = {"signal": "probability", "return": "target_direction"}
        hints = "".join(f" `{others[role]}` can stand in for `{role}`." for role in missing if role in others)
        if missing == ["return"]:
            hints += " Or let `audit --prices` work out the returns."
        raise InputError(
            f"{roles.table.place}: no column {', '.join(map(repr, missing))}; it has {roles.table.listed()}. "
            f'Add the column, or name it with columns.{missing[0]} = "NAME".{hints}'
        )
