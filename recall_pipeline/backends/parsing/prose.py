"""Find which way a reply's sentences point. This is too loose to give an answer, and serves only to withhold one."""

import re
from collections.abc import Iterator

from recall_pipeline.backends.parsing.values import Vocabulary

CONDITION = re.compile(r"\b(?:if|unless|whether|otherwise)\b")
DENIAL = re.compile(r"\b(?:not|no|never|cannot|unlikely|doubt)\b|n't")
_FALL = re.compile(
    r"\b(?:fall|fell|drop|declin|slid|slip|sink|tumbl|plung|plummet|slump|los[eis]|crash|collaps|retreat|pull ?back"
    r"|sell-? ?off|underperform|depreciat|weaken|(?:dip|red|exit|puts|short(?![- ](?:term|run)))\b)"
)
_RISE = re.compile(r"\b(?:ris(?:e|ing)|rose|rall[yi]|climb|rebound|recover|surg|soar|jump|bounc|appreciat|strengthen)")
_THE_SUBJECT = r"(?:it|(?:the|this|its) (?:stock|share price|stock price|price)|(?:the )?shares)"
# What opens a forecast in the model's own name, and the few words that say which way it goes.
_FORECAST = re.compile(
    rf"\b(?:{_THE_SUBJECT}(?:'ll| will| should| (?:is|are|looks?) (?:\w+ly|going|set|expected) to)"
    rf"|(?:i|we)(?: \w+)? (?:expect|predict|forecast|anticipate|see)(?: {_THE_SUBJECT}(?: to)?|(?= an? | [-+]))"
    r"|my(?: \w+)? (?:expectation|guess|view|call|bet|forecast|prediction)(?: for(?: \w+){1,3})? is"
    r"|(?:i|we)(?:'d|'m| would| should| am| are| lean| recommend| favou?r(?: the)?))"
    r"(?P<way>(?: (?:\w+ly|an?|be|go|move|trade|close|end|head|drift|return|still|now|small|slight|modest|sharp"
    r"|further|[\d.]+%)(?= )){0,4} [^ ]+(?: back| off)?)"
    r"(?P<other_subject> (?:in|of) (?!the (?:stock|share|price|next|coming|near|short)|about|around|roughly)[a-z])?"
)
_REPORTED = re.compile(
    r"\b(?:analysts?|consensus|some|others|many|bears|bulls|says?|said|argues?|could|might|risks?)\b"
)
_NO = re.compile(
    r"^no[,.]|(?:^|\. )(?:it|this) (?:won't|will not) happen\.|\b(?:yes|happens?|occurs?): (?:false|no)$", re.MULTILINE
)
_SIGNED = re.compile(r"(?<![\w%])([-+])\.?\d")
_LONGEST_SENTENCE = 400


def leanings(text: str, vocabulary: Vocabulary) -> set[int]:
    """Return the directions that the text mentions or suggests anywhere."""
    suggested = {side for side, pattern in ((1, _RISE), (-1, _FALL)) if pattern.search(text)}
    return vocabulary.sides_in(text) | suggested


def says_no(text: str) -> bool:
    """Return whether a sentence answers a yes/no question with an outright no."""
    return bool(_NO.search(text))


def judges_the_subject(text: str) -> bool:
    """Return whether a sentence says how the stock will do, in whatever words."""
    return bool(re.search(rf"\b{_THE_SUBJECT} (?:will|should|looks?|seems?)\b", text))


def forecasts(text: str, vocabulary: Vocabulary) -> Iterator[int]:
    """Yield the direction of each outright forecast, such as "I expect the shares to fall"."""
    for whole in re.split(r"[.!?;] |\n", text):
        sentence = whole[:_LONGEST_SENTENCE]
        if CONDITION.search(sentence):
            continue
        for forecast in _FORECAST.finditer(sentence):
            clause = re.split(r"\b(?:but|however|yet|so)\b|,", sentence[: forecast.start()])[-1]
            if forecast["other_subject"] or DENIAL.search(clause + forecast["way"]) or _REPORTED.search(clause):
                continue
            sides = leanings(forecast["way"], vocabulary)
            sides |= {int(f"{sign}1") for sign in _SIGNED.findall(forecast["way"])}
            # "It will dip and then recover" takes neither side.
            _, _, later = sentence[forecast.end() :].replace("before", "then").partition("then")
            if len(sides) == 1 and leanings(later, vocabulary) <= sides:
                yield from sides
