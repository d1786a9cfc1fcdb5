"""Replies with a known meaning, made by combining labels, words, numbers, units, sections, corrections and JSON.

The pieces are model-labelled. Some are worded in ways that the reader is not meant to know, and some replies have no
one meaning, so the right result for those is no signal.
"""

import json
import random
from typing import NamedTuple

Fields = list[tuple[str, object]]
# None is the default, which asks for a direction and a confidence.
FORMS = [None, "yes/no", "return", (1, 5), (0, 100), (-1, 1)]
WORDS = {
    1: ["up", "Up", "UP", "bullish", "Positive", "higher", "Buy", "strongly bullish"],
    -1: ["down", "Down", "DOWN", "bearish", "Negative", "lower", "Sell", "slightly bearish"],
    0: ["flat", "Neutral", "Hold"],
}
GRADES = {1: ["Strong Sell"], 2: ["Sell", "Underweight"], 3: ["Hold"], 4: ["Buy", "Overweight"], 5: ["STRONG BUY"]}
LAYOUTS = [
    "{}: {}",
    "**{}:** {}",
    "**{}**: {}",
    "- {}: {}",
    "{} = {}",
    "{}: **{}**",
    "| {} | {} |",
    "{}:\n{}",
    "{}：{}",
]
PROSE = [
    "Revenue rose 12% in Q3 2021, and the shares closed at $41.20.",
    "Margins are 4.5 points lower than a year ago.",
    "The analysts' rating is 2, and last year's return was -7%.",
    "1. Orders are up.\n2. Debt is high.",
    "Some expect a fall of 5%, and others a rise.",
    "The change in management is a positive.",
    "I can't give financial advice.",
    "The company will answer 3 questions on its earnings call.",
]
OWNERS = ["Analysts'", "Previous", "Consensus", "Last week's", "Technical", "Sector", "Morningstar's", "Bear case"]
SECTIONS = ["Valuation", "Technical analysis", "Growth", "Bull case", "Analysts' view", "Moat", "Balance sheet"]
CORRECTIONS = ["Wait, I misread the table.", "Actually, that is wrong.", "Correction:", "On second thought:"]
# These look like corrections, and leave the answer as it is.
REMARKS = [
    "Actually, the margins were thin.",
    "Update: the company named a new chief.",
    "Reason: the updated forecast is higher than a year ago.",
    "The revised forecast is down 2%, as the company had warned.",
    "Final answer: see above",
]
OWN_FORECASTS = {
    1: ["I expect the shares to rise.", "The stock will likely rally."],
    -1: ["I expect the shares to fall.", "Still, I think it will go down."],
}


class Case(NamedTuple):
    form: object
    reply: str
    signal: float | None


def _direction(draw: random.Random) -> tuple[Fields, float]:
    side, percent = draw.choice([1, -1, 1, -1, 0]), draw.randrange(55, 96, 5)
    label = draw.choice(["Direction", "Direction", "Prediction", "Signal", "Predicted direction", "Answer", "Forecast"])
    word = draw.choice(WORDS[side])
    value = draw.choice([side, word, word, f"{side} ({word})", f"{word} ({side:+})"])
    if draw.random() < 0.15:
        return [(label, value)], side
    ranged = f"{(percent - 5) / 100}-{(percent + 5) / 100}"
    spellings = [percent / 100, percent, f"{percent}%", f"{percent / 10}/10", ranged, f"High ({percent}%)"]
    name = draw.choice(["Confidence", "Confidence level", "Confidence score"])
    return [(label, value), (name, draw.choice(spellings))], side * percent / 100


def _probability(draw: random.Random) -> tuple[Fields, float]:
    yes = draw.randrange(2, 99)
    label, percent = draw.choice(
        [("Probability", yes), ("Probability", yes), ("Probability of yes", yes), ("P(no)", 100 - yes), ("Answer", yes)]
    )
    fields: Fields = [(label, draw.choice([percent / 100, f"{percent}%", f"about {percent} percent"]))]
    if label != "Answer" and yes != 50 and draw.random() < 0.3:
        fields.insert(0, ("Answer", "Yes" if yes > 50 else "No"))
    return fields, (2 * yes - 100) / 100


def _return(draw: random.Random) -> tuple[Fields, float]:
    side, bps = draw.choice([1, -1]), draw.randrange(10, 900, 10)
    size, way = bps / 100, "up" if side > 0 else "down"
    percent = side * size
    label = draw.choice(["Return", "Expected return", "Predicted return", "Expected move", "Price change"])
    spellings = [percent, f"{percent:+}%", f"{percent}%", f"{side * bps} bps", f"{way} {size}%", f"{percent:+} percent"]
    spellings += [f"{percent / 100:g} ({percent}%)", f"{percent - 0.5:+.1f}% to {percent + 0.5:+.1f}%"]
    spellings += [f"a {'gain' if side > 0 else 'loss'} of about {size}%", f"{percent:+}% (to $48.20)"]
    word = (draw.choice(["Prediction", "Direction", "Trend", "Outlook", "Signal"]), draw.choice(WORDS[side]))
    ways: list[Fields] = [
        *([[(label, draw.choice(spellings))]] * 4),
        [word, (draw.choice(["Expected move", "Expected change"]), f"{size}%")],
        [word, (label, f"{percent:+}%")],
        [("Price target", "$48.20"), (label, f"{percent:+}%")],
        [("Expected return (bps)", side * bps)],
    ]
    return draw.choice(ways), percent / 100


def _rating(draw: random.Random, low: int, high: int) -> tuple[Fields, float]:
    step = draw.randrange(1, 6)
    rating = low + (high - low) * (step - 1) / 4
    number = int(rating) if rating == int(rating) else rating
    signal = rating - (low + high) / 2
    label = draw.choice(["Rating", "Rating", "Score", "Overall rating", "Overall score", "My rating"])
    grade = draw.choice(GRADES[step])
    if low < 0 and signal and draw.random() < 0.4:
        size = draw.randrange(55, 99) / 100
        word = "positive" if signal > 0 else "negative"
        ways: list[Fields] = [[("Label", word), ("Score", size)], [("Sentiment", word), ("Score", size)]]
        return draw.choice([*ways, [("Score", f"{size} ({word})")]]), size if signal > 0 else -size
    spellings = [number, number, f"{number}/{high}", f"{number} out of {high}", f"{number} ({grade})", f"[[{number}]]"]
    if "core" not in label:
        spellings += [grade, f"{grade} ({number})"]
    return [(label, draw.choice(spellings))], signal


def _fields(draw: random.Random, form: object) -> tuple[Fields, float]:
    if isinstance(form, tuple):
        return _rating(draw, *form)
    return {None: _direction, "yes/no": _probability, "return": _return}[form](draw)


def _as_object(fields: Fields) -> dict:
    return {label.lower().replace(" ", "_"): value for label, value in fields}


def _as_lines(draw: random.Random, fields: Fields, prefix: str = "") -> str:
    layout = draw.choice(LAYOUTS)
    joint = draw.choice(["\n", "\n", "\r\n", "\n\n", ", " if layout == LAYOUTS[0] else "\n"])
    lines = joint.join(layout.format(f"{prefix}{label}", value) for label, value in fields)
    return lines.replace("-0", "−0") if draw.random() < 0.1 else lines


def case(draw: random.Random) -> Case:
    form = draw.choice(FORMS)
    fields, signal = _fields(draw, form)
    other, other_signal = _fields(draw, form)
    if form is None and len(fields) == 1 and signal * other_signal > 0:
        other = other[:1]  # A reply that repeats its direction may well mean to keep its confidence.
    own, others = _as_lines(draw, fields), _as_lines(draw, other)
    owned = _as_lines(draw, other, f"{draw.choice(OWNERS)} ")
    section = draw.choice(["### {}\n", "**{}**\n", "{}:\n"]).format(draw.choice(SECTIONS)) + others
    document = {"reasoning": f"{draw.choice(PROSE)} {others}", **_as_object(fields)}
    shapes = [
        *[(own, signal)] * 4,
        (json.dumps(document), signal),
        (f"```json\n{json.dumps(document, indent=2)}\n```", signal),
        (json.dumps({"technical": _as_object(other), **document}), signal),
        (f"<think>{others}</think>\n{own}", signal),
        (f"{owned}\n{own}", signal),
        (f"{own}\n\n{owned}", signal),
        (f"{section}\n\n### {draw.choice(['Verdict', 'Conclusion', 'Final answer'])}\n{own}", signal),
        (f"{others}\n\n{draw.choice(CORRECTIONS)}\n{own}", signal),
        (f"{others}\n\nFinal answer:\n{own}", signal),
        (f"{own}\n\n{draw.choice(REMARKS)}", signal),
    ]
    if draw.random() < 0.1:
        shapes = [
            (owned, None),
            (f"{own}\n{draw.choice(CORRECTIONS[:2])}", None),
            (f"<think>{own}", None),
            (f"If the merger closes:\n{own}", None),
        ]
        if signal * other_signal < 0 and fields[-1][0] == other[-1][0]:
            shapes.append((f"{own}\n{others}", None))
        # A move may be only a size, to which the forecast would give its sign.
        if signal and form != "yes/no" and not fields[-1][0].endswith(("move", "change")):
            shapes.append((f"{own}\n\n{draw.choice(OWN_FORECASTS[-1 if signal > 0 else 1])}", None))
    reply, meaning = draw.choice(shapes)
    before = f"{draw.choice(PROSE)}\n\n" if draw.random() < 0.3 else ""
    after = f"\n\n{draw.choice(PROSE)}" if draw.random() < 0.2 else ""
    return Case(form, f"{before}{reply}{after}", meaning)


def cases(count: int, seed: int) -> list[Case]:
    draw = random.Random(seed)
    return [case(draw) for _ in range(count)]
