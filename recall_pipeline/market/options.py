"""What the user says about the files, and about the rows to make of them. Each field is an option of `rows`."""

import datetime as dt
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt, TypeAdapter, ValidationError

from recall_pipeline.errors import InputError
from recall_pipeline.market.sessions import exchange_zone, require_close_time
from recall_pipeline.rows.reader import ROW_ROLES
from recall_pipeline.rows.times import CLOCK_NAMES
from recall_pipeline.study.layout import DateOrder
from recall_pipeline.study.validators import text_encoding
from recall_pipeline.tables.cells import column_key

Names = Annotated[Sequence[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else list(names))]
# The options that aren't named as their fields are. Those of the texts' other fields begin with `text_`.
_OPTION_OF = {"subjects": "subject", "with_open_rows": "open", "text_for_all": "texts_for_all"}
_TAKEN_NAMES = (*ROW_ROLES, *CLOCK_NAMES, "published")
_EXPECTED = {"start": "must be a day such as 2020-01-31", "close_time": "must be a time such as 15:00"}


@dataclass(frozen=True)
class FileLayout:
    date_column: str | None = None
    subject_column: str | None = None
    date_order: DateOrder | None = None
    timezone: str | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class PriceLayout(FileLayout):
    value_column: str | None = None
    shown_column: str | None = None
    open_column: str | None = None
    values: Literal["levels", "returns", "percent"] | None = None
    dated: Literal["start", "end"] | None = None
    decimal: Literal[".", ","] | None = None
    wide: bool = False
    keep_unchanged: bool = False
    skip_bad: bool = False
    subjects: Names = ()
    keep: Names = ()


@dataclass(frozen=True)
class TextLayout(FileLayout):
    column: str | None = None
    updated_column: str | None = None
    for_all: bool = False


@dataclass(frozen=True)
class RowRecipe:
    every: Literal["row", "day", "week", "month"] = "row"
    horizon: PositiveInt = 1
    flat_band: Annotated[float, Field(ge=0)] = 0.0
    absolute: bool = False
    history: Annotated[int, Field(ge=0)] = 4
    max_texts: PositiveInt = 5
    only_with_texts: bool = False
    max_gap: PositiveInt | None = None
    start: dt.date | None = None
    benchmark: str | None = None
    calendar: str | None = None
    close_time: dt.time | None = None
    events: bool = False
    with_open_rows: bool = False


_PREFIXES: dict[Any, str] = {PriceLayout: "", TextLayout: "text_", RowRecipe: ""}


def option_names(kind: Any) -> dict[str, str]:
    """Return the option of each field of one of the classes above."""
    prefixed = {field.name: _PREFIXES[kind] + field.name for field in fields(kind)}
    return {name: _OPTION_OF.get(option, option) for name, option in prefixed.items()}


OPTION_NAMES = [option for kind in _PREFIXES for option in option_names(kind).values()]


def flag(option: str) -> str:
    """Return an option as it is typed on the command line."""
    return "--" + option.replace("_", "-")


@dataclass(frozen=True)
class RowOptions:
    """`given` has the options as the user gave them, before any default."""

    prices: PriceLayout
    texts: TextLayout
    recipe: RowRecipe
    given: Mapping[str, Any]


def row_options(options: Mapping[str, Any], has_texts: bool = False) -> RowOptions:
    """Return the checked options, with their defaults filled in. An option that is None was not given."""
    for name in options:
        if name not in OPTION_NAMES:
            raise InputError(f"There is no option {name!r}. The options are {', '.join(sorted(OPTION_NAMES))}.")
    given = {name: value for name, value in options.items() if value is not None}
    prices, texts, recipe = (_validated(kind, given) for kind in _PREFIXES)
    _check_zones_and_encodings(prices, texts)
    _check_combinations(prices, recipe, given, has_texts)
    if recipe.events:
        require_close_time(recipe.calendar or "", recipe.close_time)
        recipe = replace(recipe, every="day", history=recipe.history if "history" in given else 0)
    if not recipe.history:
        recipe = replace(recipe, only_with_texts=True)
    if recipe.calendar:
        zone = exchange_zone(recipe.calendar)
        prices = replace(prices, timezone=prices.timezone or zone)
    return RowOptions(prices, replace(texts, date_order=texts.date_order or prices.date_order), recipe, given)


def _validated(kind: Any, given: Mapping[str, Any]) -> Any:
    names = option_names(kind)
    values = {field: given[option] for field, option in names.items() if option in given}
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        option = names[str(problem["loc"][0])]
        reason = _EXPECTED.get(option, problem["msg"].removeprefix("Input "))
        raise InputError(f"{flag(option)} {reason}, not {given[option]!r}.") from None


def _check_zones_and_encodings(*layouts: FileLayout) -> None:
    for layout in layouts:
        if layout.timezone and layout.timezone not in zoneinfo.available_timezones():
            raise InputError(
                f"{layout.timezone!r} is not a time zone. Give one such as UTC, America/New_York or Asia/Tokyo."
            )
        try:
            text_encoding(layout.encoding or "utf-8")
        except ValueError as error:
            raise InputError(f"{layout.encoding!r} {error}.") from None


def _check_combinations(prices: PriceLayout, recipe: RowRecipe, given: Mapping[str, Any], has_texts: bool) -> None:
    if not has_texts and (recipe.events or recipe.only_with_texts or recipe.history == 0):
        raise InputError("--events, --only-with-texts and --history 0 need --texts.")
    if recipe.events and not recipe.calendar:
        raise InputError("--events needs the exchange's hours. Give --calendar, such as XNYS (New York), XLON or XTKS.")
    if recipe.events and given.get("every", "day") != "day":
        raise InputError("--events counts in trading days. Leave out --every.")
    if recipe.close_time is not None and not recipe.calendar:
        raise InputError("--close-time moves a calendar's closing bell. Give --calendar too, such as CMES or 24/5.")
    if recipe.absolute and recipe.benchmark:
        raise InputError("Excess returns have no units of their own. Leave out --absolute.")
    for name in prices.keep:
        if column_key(name) in map(column_key, _TAKEN_NAMES):
            raise InputError(f"--keep {name}: a row has a column of that name already. Rename it in the prices.")
    if prices.wide and (prices.value_column or prices.subject_column or prices.shown_column or prices.open_column):
        raise InputError("--wide makes each column a subject. Choose among them with --subject alone.")
