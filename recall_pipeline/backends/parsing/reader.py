"""Read a forecast from a reply: a direction, a probability, a rating or a return.

The reply's statements are gathered first, whatever was asked for. The most explicit ones give the answer, and if they
conflict the reply is unanswered. Where the model corrects itself, only what follows the correction counts.
An answer that is not called final is withheld if the model goes on to forecast something else.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from recall_pipeline.backends.parsing.answer import NO_POSITION, Answer
from recall_pipeline.backends.parsing.numbers import (
    Unclear,
    confidence_of,
    fraction_of,
    most_explicit,
    percentage_of,
    rating_of,
    rating_of_grade,
    the_one,
)
from recall_pipeline.backends.parsing.prose import DENIAL, forecasts, judges_the_subject, leanings, says_no
from recall_pipeline.backends.parsing.statements import OFTEN_QUOTED, Gatherer, Label, Rank, Statement, names_a_label
from recall_pipeline.backends.parsing.values import Vocabulary, sign
from recall_pipeline.backends.parsing.visible_text import CORRECTION, UNKNOWN, visible_text
from recall_pipeline.study.scales import RETURN, Scale

# An order that ends its line with a ticker or a company. Only capitals tell these from other words.
_TICKER = r"\$?[A-Z]{1,8}(?:[./-][A-Z]{1,3})?"
_CAPITALISED = r"(?:[A-Z][\w&.-]{0,20},? ){1,5}"
_ORDER = re.compile(
    r"(?P<order>:[ *]{0,6}(?i:buy|sell|hold))\*{0,2} (?:on |for )?"
    rf"(?P<name>{_TICKER}|{_CAPITALISED}(?:Inc|Corp|Ltd|plc|\({_TICKER}\)))(?=[ *.]{{0,6}}\r?$)",
    re.MULTILINE,
)
# Words that are written like a name, and that turn an order round, withdraw it or put it off.
_NO_NAME = re.compile(
    r"\b(?:puts?|calls?|options?|shorts?|inverse|bear|hedges?|vix|vol|cash|back|cover|off|side|stop|limit|dips?"
    r"|no|not|none|nothing|never|or|if|when|after|later|wait|maybe|avoid|void|false|invalid|wrong|over|trap|risk|risky"
    r"|withdrawn|\w{3,}(?:ed|ly))\b|\bn/a\b"
)
_CONFIDENT = re.compile(r"(?<![\d.,-])(\d{1,3}(?:\.\d+)? ?%) (?:confiden(?:t|ce)(?! interval)|sure|certain)\b")
_ONLY_A_SIGN = re.compile(r"\b((?:sign|direction): [-+])$", re.MULTILINE)
_CLAUSE_END = re.compile(r"[,;.] |\n")
_CONCESSION = re.compile(r"\b(?:although|though|despite)\b[^,.\n]*")
_GLOOMY = re.compile(r"\b(?:weak|bad|poor)")
_EITHER_WAY = re.compile(r"\b(?:either|both|absolute)\b")
_HYPOTHETICAL = re.compile(r"\b(?:would|could|might|may)\b[^.\n]*$")
_RETRACTION = re.compile(
    r"\b(?:wrong|incorrect|mistake|opposite|other way|revers|flip|switch|instead|ignore|disregard)"
)
_DIRECTION_OR_CONFIDENCE = re.compile(r"(?<![\w.$])[01](?![\w%]|\.\d+%)|confiden")
# Words after a probability that say what it is the probability of, as in "80% for no".
_OF_WHAT = re.compile(r",? ?\(?(?:for|that|of|on|in|chance|against)\b[^,.;)]*")
_ASIDES_TO_SKIP = 3
_FRACTIONS = (Label.CONFIDENCE, Label.PROBABILITY)
_OF_RETURNS = (Label.RETURN, Label.MOVE, Label.ANSWER, Label.NONE)
_OF_RATINGS = (Label.RATING, Label.SCORE, Label.BACKGROUND, Label.ANSWER, Label.NONE)


class ReplyReader:
    """Reads forecasts. `words` gives the study's own word for each direction, beside the usual synonyms."""

    def __init__(self, words: Mapping[int, str], yes_no: bool = False, scale: Scale | None = None) -> None:
        self._vocabulary = Vocabulary(words, yes_no)
        self._yes_no = yes_no
        self._scale = scale
        if scale:
            self._asked = Label.RETURN if scale == RETURN else Label.RATING
        else:
            self._asked = Label.PROBABILITY if yes_no else Label.DIRECTION
        self.read = lru_cache(maxsize=4096)(self._read)

    def _read(self, reply: str, cut_off: bool = False) -> Answer:
        """Return the reply's answer. `cut_off` says that its token limit ended it."""
        whole = visible_text(_ORDER.sub(self._without_name, reply))
        whole = _ONLY_A_SIGN.sub(r"\g<1>1", _CONFIDENT.sub(r", confidence: \1,", whole))
        corrections = [match for match in CORRECTION.finditer(whole) if _is_its_own(match)]
        end = len(whole)
        for correction in corrections[::-1][:_ASIDES_TO_SKIP]:
            answer = self._read_part(whole[correction.start() : end].lstrip(".!? \n"), whole, cut_off)
            if answer.direction is not None or cut_off or not _may_be_an_aside(correction):
                return self._unless_taken_back(answer, whole[end:])
            end = correction.start()
        if len(corrections) > _ASIDES_TO_SKIP:
            return Answer()
        return self._unless_taken_back(self._read_part(whole[:end], whole, cut_off), whole[end:])

    def _unless_taken_back(self, answer: Answer, asides: str) -> Answer:
        """Return the answer, unless what follows it, such as "Actually, ...", denies it or has another value."""
        has_value = (
            _DIRECTION_OR_CONFIDENCE.search(asides) if self._asked == Label.DIRECTION else re.search(r"\d", asides)
        )
        is_denied = DENIAL.search(asides) or _RETRACTION.search(asides)
        has_label = any(map(names_a_label, re.findall(r"\b\w+(?=:| is )", asides)))
        if has_value or has_label or is_denied or leanings(asides, self._vocabulary) - {answer.direction}:
            return Answer()
        return answer

    def _read_part(self, text: str, whole: str, cut_off: bool) -> Answer:
        """Return the answer in a part of the reply that holds no correction, except at its start."""
        is_correction = not whole.startswith(text)
        unfinished = ""
        if cut_off:
            # The last clause may hold half of a value: 0.6 of 0.65, or 1 of "1 or -1".
            unfinished = _CLAUSE_END.split(text)[-1]
            text = text.removesuffix(unfinished)
        gathered = Gatherer(text, self._vocabulary, self._asked, cut_off)
        statements = gathered.statements
        if is_correction:
            statements = [each for each in statements if each.rank > Rank.PROSE or each.noun not in OFTEN_QUOTED]
        # A hint may still sign or contradict another statement.
        lowest = Rank.PROSE if gathered.has_other_text else Rank.HINT
        try:
            if not statements:
                return self._abstention(text)
            if any(each.rank == Rank.FINAL and not (each.words or each.quantities) for each in statements[-1:]):
                raise Unclear
            statements = [each for each in statements if each.words or each.quantities]
            statements, advice = self._apart_from_advice(statements)
            if self._scale:
                answer = Answer.on_scale(self._scale, self._number(self._scale, statements, lowest, whole))
            else:
                if self._yes_no:
                    statements = list(map(_as_probability, statements))
                answer = self._direction(statements, lowest, text, gathered.has_unread_answer)
            if any(self._sides(each) != {answer.direction} for each in advice):
                raise Unclear
            if answer.direction is not None and self._is_contradicted(answer.direction, statements, gathered):
                raise Unclear
        except Unclear:
            return Answer()
        return Answer() if answer.confidence is None and not self._scale and "conf" in unfinished else answer

    def _apart_from_advice(self, statements: list[Statement]) -> tuple[list[Statement], list[Statement]]:
        """Return the statements that may give the answer, and the final advice that it has to agree with.

        Advice, such as "Recommendation: Buy", answers another question, so it never replaces the requested field.
        """
        requested = [each for each in statements if each.is_requested]
        if not requested:
            return statements, []
        is_signed = all(quantity.is_signed for each in requested for quantity in each.quantities)
        kept, final = [], []
        for each in statements:
            is_other_field = each.label == Label.RATING and (self._asked != Label.RATING or each.noun != "rating")
            is_a_number = self._scale and each.quantities
            if is_a_number or not each.words or not (is_other_field or each.noun in OFTEN_QUOTED):
                kept.append(each)
            elif each.rank == Rank.FINAL:
                final.append(each)
            # One may expect a move and not trade on it, or expect a small loss and buy for the longer term.
            elif not is_other_field or not (self._sides(each) == {0} or (self._scale == RETURN and is_signed)):
                kept.append(each)
        return kept, final

    def _is_contradicted(self, direction: int, statements: Sequence[Statement], gathered: Gatherer) -> bool:
        """Return whether the model goes on to forecast something else than its last field, unless that is final."""
        answers = [each for each in statements if each.label != Label.CONFIDENCE]
        deciding = most_explicit(answers)
        if not deciding or deciding[0].rank == Rank.FINAL:
            return False
        requested = [each for each in deciding if each.is_requested]
        last = (requested or deciding)[-1]
        # To a yes/no question, a fall may be the very thing that is asked about.
        sides = set() if self._yes_no else set(forecasts(gathered.text_after(last), self._vocabulary))
        if (direction and -direction in sides) or (sides - {direction} and not requested):
            return True
        stated = {quantity.middle for each in deciding for quantity in each.quantities}
        for each in answers:
            is_own = each.is_first_person or (each.rank == Rank.PROSE and each.label == self._asked and not requested)
            if not is_own or each.place <= last.place:
                continue
            if (
                self._yes_no
                and each.label == last.label == Label.PROBABILITY
                and fraction_of(each) != fraction_of(last)
            ):
                return True
            if self._scale and stated and each.label in (_OF_RETURNS if self._scale == RETURN else _OF_RATINGS):
                ranges = [sorted((one.first, one.last)) for one in each.quantities if one.unit != "price"]
                if ranges and not any(low <= number <= high for low, high in ranges for number in stated):
                    return True
        return False

    def _without_name(self, order: re.Match[str]) -> str:
        """Return an order such as ": Buy ACME" without the name, unless the name may change its meaning."""
        name = order["name"].lower()
        return order[0] if _NO_NAME.search(name) or self._vocabulary.sides_in(name) else order["order"]

    def _abstention(self, text: str) -> Answer:
        if not UNKNOWN.search(text) or self._vocabulary.sides_in(text):
            raise Unclear
        # "Direction: unknown" may come with a confidence, but with no other number.
        if re.search(r"\d", re.sub(r"confidence.*", "", text)):
            raise Unclear
        return NO_POSITION._replace(probability=None) if self._scale else NO_POSITION

    def _direction(self, statements: Sequence[Statement], lowest: Rank, text: str, has_unread_answer: bool) -> Answer:
        """Return the answer of a model that is asked for a direction or a probability."""
        sided = [each for each in statements if each.rank >= lowest and self._sides(each)]
        up, names_outcome = self._probability_of_up(statements)
        if not sided and up is None:
            return self._abstention(text)
        if not sided and up is not None:
            return Answer.of_probability(up) if names_outcome else self._bare_probability(up, text, has_unread_answer)
        deciding = most_explicit(sided)
        direction = the_one(side for each in deciding for side in self._sides(each))
        if direction is None:
            raise Unclear
        as_explicit = [each for each in statements if each.rank >= deciding[0].rank]
        if any(direction * number < 0 for each in as_explicit for number in _signed_numbers(each)):
            raise Unclear
        if overruled := [each for each in sided if self._sides(each) != {direction} and each.rank >= Rank.FIELD]:
            # What came with a draft is no part of the final answer.
            statements = _apart_from_drafts(statements, overruled, deciding)
            up, names_outcome = self._probability_of_up(statements)
        confidence = confidence_of(statements)
        if up is None or direction == 0:
            return Answer.of_direction(direction, confidence)
        if direction * (up - 0.5) >= 0:
            if names_outcome or confidence is None:
                return Answer.of_probability(up)._replace(direction=direction)
        elif names_outcome or self._yes_no or (confidence is None and up < 0.5):
            raise Unclear
        # Beside "down", a bare probability is the probability of down.
        return Answer.of_direction(direction, up if confidence is None else confidence)

    def _bare_probability(self, up: float, text: str, has_unread_answer: bool) -> Answer:
        """Return its answer. A bare probability is that of up only if the reply speaks of no other outcome."""
        if self._yes_no:
            is_of_up = up <= 0.5 or not says_no(text)
        elif has_unread_answer:
            is_of_up = False
        else:
            mentioned = leanings(_CONCESSION.sub("", text), self._vocabulary)
            has_a_view = mentioned or _GLOOMY.search(text) or judges_the_subject(text)
            is_of_up = (mentioned == {1} and up > 0.5) or not has_a_view
        if not is_of_up:
            raise Unclear
        return Answer.of_probability(up)

    def _suggests_a_fall(self, text: str) -> bool:
        return -1 in leanings(text, self._vocabulary) or bool(_GLOOMY.search(text))

    def _sides(self, statement: Statement) -> set[int | None]:
        """Return the directions that a statement gives, with None for a direction that is none of the three."""
        if statement.label in _FRACTIONS:
            return set()
        sides: set[int | None] = {word.side for word in statement.words}
        counts_numbers = statement.label in (Label.ANSWER, Label.NONE) and not self._scale
        if statement.label == Label.DIRECTION or counts_numbers:
            for quantity in statement.quantities:
                if quantity.is_plain and quantity.first in (1, 0, -1):
                    sides.add(int(quantity.first))
        return sides or ({None} if statement.label == Label.DIRECTION else set())

    def _probability_of_up(self, statements: Sequence[Statement]) -> tuple[float | None, bool]:
        """Return the stated probability of up, and whether the reply named the outcome that its probability is for."""
        stated = [each for each in statements if each.label == Label.PROBABILITY and each.quantities]
        stated = most_explicit(stated)
        outcomes = [each.outcome for each in stated]
        # A probability of flat leaves that of up unknown.
        if not stated or 0 in outcomes:
            return None, False
        if {1, -1} <= set(outcomes):
            both = {(each.outcome, fraction_of(each) or 0) for each in stated if each.outcome}
            # What is left over is the probability of flat.
            if not math.isclose(sum(fraction for _, fraction in both), 1, abs_tol=0.011):
                return None, False
        for each in stated:
            of_what = _OF_WHAT.match(each.remark)
            if of_what and not each.outcome and self._is_of_another_outcome(each, of_what[0]):
                raise Unclear
        outcome = next(side for side in (1, -1, None) if side in outcomes)
        probability = the_one(fraction_of(each) for each, of in zip(stated, outcomes, strict=True) if of == outcome)
        # In "0.3 (no)", the word may name the outcome or draw the conclusion.
        if any(
            each.words and ({word.side for word in each.words} != {1} or (probability or 0) < 0.5) for each in stated
        ):
            raise Unclear
        if probability is not None and outcome == -1:
            probability = round(1 - probability, 12)
        return probability, outcome is not None

    def _is_of_another_outcome(self, statement: Statement, of_what: str) -> bool:
        """Return whether the words after a probability change it, as in "80% for no" and "1 in ten"."""
        is_a_count = of_what.startswith(" in ") and any(
            each.is_plain and each.first >= 1 for each in statement.quantities
        )
        return is_a_count or "against" in of_what or bool(DENIAL.search(of_what)) or self._suggests_a_fall(of_what)

    def _number(self, scale: Scale, statements: Sequence[Statement], lowest: Rank, whole_text: str) -> float:
        """Return the rating, or the return in percent, with the sign that the reply's words give it."""
        labels = _OF_RETURNS if scale == RETURN else _OF_RATINGS
        candidates = [each for each in statements if each.label in labels and each.rank >= lowest]
        if any(each.rank == Rank.FINAL for each in candidates):
            candidates = most_explicit(candidates)
        numbered = most_explicit([each for each in candidates if each.quantities])
        if not numbered:
            return rating_of_grade(scale, most_explicit(candidates))
        sided = [each for each in statements if self._sides(each)]
        if any(each.rank == Rank.FINAL for each in sided):
            sided = most_explicit(sided)
        return the_one(self._signed(scale, each, sided, whole_text) for each in numbered)

    def _signed(self, scale: Scale, statement: Statement, sided: Sequence[Statement], whole_text: str) -> float:
        """Return a statement's number, once it is checked against the words, which may also give it its sign."""
        if scale == RETURN:
            number, is_signed = percentage_of(statement)
            middle = 0.0
        else:
            number, is_signed = rating_of(statement, *scale)
            middle = sum(scale) / 2
        may_lack_sign = middle == 0 and not is_signed and number != 0
        may_be_strength = statement.label == Label.SCORE and not is_signed and statement.rank < Rank.FINAL
        if not (may_lack_sign or may_be_strength):
            # The number speaks for itself, so a less explicit word doesn't count against it.
            sided = [each for each in sided if each.rank >= statement.rank]
        sides = {side for each in (statement, *sided) for side in self._sides(each)}
        is_size = may_lack_sign and statement.label in (Label.MOVE, Label.SCORE)
        if is_size and sides:
            side = the_one(sides)
            # A word that belongs to another number, or to a draft, is not known to sign this one.
            others = [each for each in sided if each is not statement]
            has_own_number = any(each.quantities and each.label != Label.DIRECTION for each in others)
            is_borrowed = has_own_number or (
                statement.rank == Rank.FINAL and any(each.rank < Rank.FINAL for each in others)
            )
            # A score is the strength of a label, and not of a sentence.
            is_borrowed |= statement.label == Label.SCORE and any(
                each.label == Label.ANSWER and not each.noun for each in others
            )
            if not side or (side < 0 and is_borrowed):
                raise Unclear
            return side * number
        if may_lack_sign and not sides:
            # Only the prose may show that it is a fall.
            prose = whole_text if is_size else _CONCESSION.sub("", statement.remark)
            is_forecast_to_fall = -1 in forecasts(whole_text, self._vocabulary)
            if is_forecast_to_fall or self._suggests_a_fall(prose) or _EITHER_WAY.search(statement.remark):
                raise Unclear
        side = sign(number - middle)
        if side and (-side in sides or None in sides or (0 in sides and may_be_strength)):
            raise Unclear
        return number


def _is_its_own(correction: re.Match[str]) -> bool:
    """Return whether the model corrects itself here, and doesn't only mention something that was revised."""
    if not correction["revised"]:
        return True
    before = correction.string[max(correction.start() - 4, 0) : correction.start()]
    is_advice = re.match(r"\w+ rating\W+[a-z]", correction.string[correction.start() :][:40])
    return before.endswith("my ") or (before.endswith("\n") and not is_advice)


def _may_be_an_aside(correction: re.Match[str]) -> bool:
    """Return whether these words may leave the answer standing, as "Actually" and "would change my mind" may."""
    before = correction.string[max(correction.start() - 60, 0) : correction.start()]
    return bool(correction["aside"] or (correction[0][0].isalpha() and _HYPOTHETICAL.search(before)))


def _as_probability(statement: Statement) -> Statement:
    """Return the statement, as a probability if it answers a yes/no question with only a fraction."""
    if statement.label in (Label.ANSWER, Label.NONE) and not statement.words and fraction_of(statement) is not None:
        return replace(statement, label=Label.PROBABILITY)
    return statement


def _signed_numbers(statement: Statement) -> list[float]:
    """Return the numbers whose sign says which way the model expects it to go."""
    # A change is as often one that has happened.
    if statement.label in (*_FRACTIONS, Label.MOVE):
        return []
    return [quantity.middle for quantity in statement.quantities if quantity.is_signed]


def _apart_from_drafts(
    statements: Sequence[Statement], drafts: Sequence[Statement], deciding: Sequence[Statement]
) -> list[Statement]:
    """Return the statements that follow a deciding one, up to the next draft."""
    kept = []
    is_in_draft = True
    for each in statements:
        if each in drafts:
            is_in_draft = True
        elif each in deciding:
            is_in_draft = False
        if not is_in_draft:
            kept.append(each)
    return kept
