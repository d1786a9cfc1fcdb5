"""Gather the statements that a reply makes in its own name. A statement is a label with its value.

A label counts only if every word around it is known to be harmless, since any other may make it someone else's
("analysts' rating"), the past's ("last return") or a part's ("growth score").
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum

from recall_pipeline.backends.parsing.prose import CONDITION, DENIAL
from recall_pipeline.backends.parsing.values import SIGNED, UNIT, Quantity, Value, Vocabulary, Word, number_of, unit_in


class Label(Enum):
    """What a label says that its value is, with its nouns. Of several nouns in one label, the first here decides."""

    CONFIDENCE = "confidence"
    PROBABILITY = "probability|prob|p|chance|likelihood"
    RETURN = "return"
    MOVE = "move|change"  # It may be only a size, whose sign a word gives.
    DIRECTION = "direction|sign"
    RATING = "rating|recommendation|decision|verdict|proposal|call|action"
    SCORE = "score"  # It may be a rating, the strength of a word beside it, or one section's mark.
    BACKGROUND = "trend|sentiment|outlook|bias"
    ANSWER = "answer|prediction|forecast|signal|outcome|estimate|label|overall"
    NONE = ""


class Rank(IntEnum):
    """How explicit a statement is. A higher one overrides a lower one."""

    HINT = 1  # Such as "Trend: up". It is an answer only if the reply says nothing else.
    PROSE = 2  # Such as "I would rate it 4", or a value alone on its line.
    FIELD = 3  # Such as "Rating: 4".
    FINAL = 4  # Called the final one.


@dataclass(frozen=True)
class Statement:
    """A label with its value. `remark` is what follows on its line.

    `outcome` is the direction that a probability is for, and `scale` the two ends that the reply itself names.
    `noun` is the label's own word, which "I expect" lacks. `is_requested` says that it is the very field that was
    asked for, and `place` is its line's number and where it ends on that line.
    """

    label: Label
    rank: Rank
    words: list[Word]
    quantities: list[Quantity]
    remark: str = ""
    outcome: int | None = None
    scale: tuple[float, float] | None = None
    noun: str = ""
    is_requested: bool = False
    is_first_person: bool = False
    place: tuple[int, int] = (0, 0)


_LABEL_OF = {noun: label for label in Label for noun in label.value.split("|") if noun}
_NOUN = re.compile(
    rf"\b(?:(?P<noun>{'|'.join(_LABEL_OF)})\b"
    r"|i(?:'?d| would| will)? "
    r"(?:(?P<rates>(?:rate|give|score|assign) (?:it|(?:this|the) (?:stock|company|shares)|this)(?: as| at)?)"
    r"|(?:expect|predict|forecast|estimate)(?: (?:it|the (?:stock|price|shares)) to(?: return| go)?)?)(?= ))"
)
_TAIL = r"(?P<tail>(?: ?\([^()]{0,40}\)| [^\s:=|(),]+){0,7}?)"
# The ways to get from a label to its value, the most explicit first. A dash before a number may be its sign.
_FIELD = re.compile(rf"{_TAIL} ?(?:->|=>|→|[:=|]|-(?= [-+a-z]))")
_VERB = re.compile(rf"{_TAIL} (?:is|will be|would be)\b:?")
_NO_VERB = re.compile(r"(?P<tail>(?: level| score)?)(?: of)?(?= (?!- )|$)")
_REVISIONS = {"revised", "corrected", "updated"}
_FINALITY = {"final", "correct", *_REVISIONS}
# Companies and analysts issue these too.
OFTEN_QUOTED = ("forecast", "estimate")
_SUMS = {"overall", "total", "composite", "combined", "verdict", "conclusion"}
_OWN_WORDS = (
    "a|an|the|my|own|our|your|its|it|this|i|i'd|we|would|will|think|believe|say|give|assign|that|so|and|with|thus"
    "|therefore|hence|wait|actually|correction|expect|predict|expected|predicted|estimated|likely|most|best|stock"
    "|share|price|movement|transaction|trading|investment|level|next|future|day|week|month|quarter|daily|weekly"
    "|monthly|in|as"
)
_HARMLESS = {*_LABEL_OF, *_FINALITY, *_SUMS, *_OWN_WORDS.split("|")}
_OF_AN_OUTCOME = {"of", "is", "goes", "going"}
_WRAPPERS = {"result", "response", "output", "data", "assistant", "content", "message", "text"}
_PAST = r"past|last|so far|yesterday|recent\w*|historical\w*|ytd|year.to.date|trailing|since \d+"
_OWNERS = (
    r"previous\w*|prior|analysts?|consensus|according|street|example|(?:bull|bear|best|worst) case|draft|initial\w*"
    r"|preliminary|annuali[sz]ed|on (?:equity|assets|(?:invested )?capital|sales)"
)
_OTHERS = rf"(?:{_PAST}|{_OWNERS})\b"
_NOT_ITS_VIEW = re.compile(rf"\b{_OTHERS}")
_NOT_ITS_VALUE = re.compile(
    rf" ?(?:\({_OTHERS}(?: \w+)?\)|,? ?(?:in|over|for) (?:the )?{_OTHERS}|,? according|since \d|\(if )"
)
_PART = re.compile(
    r"\b(?:valuation|value|growth|momentum|quality|technicals?|fundamentals?|macro|sector|risks?|management"
    r"|profitability|sentiment|news|case|scenario|peers?)\b"
)
_REFERS_BACK = re.compile(r" ?(?:see|as|same as)(?: \w+)? above\W*$")
_NEXT_CLAUSE = re.compile(r"[,;.!?] |\(|\b(?:but|then|otherwise|else|meant?|rather|maybe) ")
_REASON = re.compile(r"\b(?:because|since|given|due|based|despite|vs|versus|compared|where|range|scale)\b|[:=|]")
_BET_ON_A_FALL = re.compile(r" ?\((?:puts?|short)\b(?![- ](?:term|run))")
_CONTRAST = re.compile(r"\b(?:but|however|yet|nevertheless|revers\w+)\b")
_OWN_VOICE = re.compile(r"\b(?:my|our|i|based|given|here|considering)\b")
_STATED_SCALE = re.compile(
    rf"(?:scale (?:of |from )?|\()(?P<low>{SIGNED})(?: ?- ?| to )(?P<high>{SIGNED})(?![\d.]*%)"
    rf"|(?P<low_before>{SIGNED})(?:-| to )(?P<high_before>{SIGNED}) scale|\(out of (?P<top>\d+)\) ?:"
)
_LIST_ITEM = re.compile(r"\d+[.)] \w|- \d")
_BULLET = re.compile(r"^[ >|\[•-]*(?:\d[.)] )?")
_BARE_START = re.compile(r"(?:(?:it )?went )?")
_BARE_END = re.compile(r"[>\])]*(?: ?\([^()\d]*\))?[.!]?$|,? \(?(?:with )?confidence")
# How far around a label its sentence is looked at. This keeps the time linear on a reply that never ends a sentence.
_REACH = 160
_WORDS_IN_A_HEADING = 4


class Gatherer:
    """Goes through one reply to a question that asks for the label `asked`.

    `has_other_text` says whether the reply holds anything besides its statements, and `has_unread_answer` whether
    the value of a field such as "Direction" couldn't be read.
    """

    def __init__(self, text: str, vocabulary: Vocabulary, asked: Label, cut_off: bool) -> None:
        self.statements: list[Statement] = []
        self.has_other_text = cut_off
        self.has_unread_answer = False
        self._asked = asked
        # What stands under a heading that may either make it a part's or only lead up to the answer.
        self._set_aside: list[Statement] = []
        self._vocabulary = vocabulary
        self._cut_off = cut_off
        self._lines: list[str] = []
        self._paragraph_ends = set()
        for line in text.split("\n"):
            if re.search(r"\w", line):
                self._lines.append(line)
            else:
                self._paragraph_ends.add(len(self._lines) - 1)
        # The latest heading, and whether only fields have followed it.
        self._heading = ""
        self._is_under_heading = False
        self._line_taken_as_value = -1
        for number, line in enumerate(self._lines):
            if number != self._line_taken_as_value:
                self._read_line(number, line)
        if self._is_answer_set_aside():
            self.statements = sorted(self.statements + self._set_aside, key=lambda each: each.place)

    def text_after(self, statement: Statement) -> str:
        number, end = statement.place
        return "\n".join([self._lines[number][end:], *self._lines[number + 1 :]])

    def _is_answer_set_aside(self) -> bool:
        """Return whether what was set aside is in the requested format, and nothing else offers to be the answer."""
        requested = [each for each in self._set_aside if each.is_requested]
        if len(requested) != 1 or self._cut_off or any(each.rank >= Rank.FIELD for each in self.statements):
            return False
        if re.search(rf"^\W*(?:final|{'|'.join(_SUMS)})\b", self.text_after(requested[0]), re.MULTILINE):
            return False
        return self._asked != Label.DIRECTION or any(each.label == Label.CONFIDENCE for each in self._set_aside)

    def _read_line(self, number: int, line: str) -> None:
        done = 0
        if bare := self._bare_value(number, line):
            remark, place = line[bare.end :][:40], (number, bare.end)
            statement = Statement(Label.NONE, Rank.PROSE, bare.words, bare.quantities, remark, place=place)
            self.statements += [statement, *self._rivals(statement, line[bare.end :][:_REACH])]
            done = bare.end
        for noun in _NOUN.finditer(line):
            if noun.start() >= done:
                done = self._read_label(number, noun, done) or done
        if re.search(r"[^\W\d]", line[done:]):
            self.has_other_text = True
        if not done:
            self._note_heading(number, line)

    def _note_heading(self, number: int, line: str) -> None:
        """Take a line that holds no statement. It may be a heading, or end what the last one covers."""
        is_field = bool(re.search("[:=|]", line))
        is_title = len(line.split()) <= _WORDS_IN_A_HEADING and not is_field and not re.search(r"\.(?: |$)", line)
        if line.endswith(":") and re.fullmatch(r"[\W\d]+", "".join(self._lines[number + 1 : number + 2])):
            self._line_taken_as_value = number + 1
        elif is_title or line.endswith(":"):
            self._heading = "" if _OWN_VOICE.search(line) and "final" not in line else line
            self._is_under_heading = True
        elif not is_field or (number in self._paragraph_ends and not CONDITION.search(self._heading)):
            self._is_under_heading = False

    def _bare_value(self, number: int, line: str) -> Value | None:
        """Return the value that stands alone on the first or the last line."""
        is_last = number == len(self._lines) - 1 and not self._cut_off
        if number and (not is_last or self._lines[number - 1].endswith(":")):
            return None
        opening = _BARE_START.match(line)
        value = self._vocabulary.value_at(line, opening.end() if opening else 0)
        if value is None or (number and _LIST_ITEM.match(line)):
            return None
        if _BARE_END.match(line, value.end):
            return value
        # A number may go on with its reason, unless it numbers a list.
        is_list = line.startswith("1. ") or sum(bool(_LIST_ITEM.match(each)) for each in self._lines) > 1
        return value if value.quantities and not is_list and re.match(r"[.,] [a-z]", line[value.end :]) else None

    def _read_label(self, number: int, noun: re.Match[str], done: int) -> int | None:
        """Add the statement that this noun opens, and return where it ends. Return None if it opens none."""
        line = noun.string
        sentence = re.split(r"[.!?] ", _BULLET.sub("", line[max(noun.start() - _REACH, done) : noun.start()]))[-1]
        head = re.split(r"[,;:|(] ?(?![^()]*\))| - ", sentence)[-1]
        lead = sentence.removesuffix(head)
        for link, tail, start in _links(noun):
            words = self._label_words(f"{head} {noun['noun'] or ''}", tail)
            if words is None:
                continue
            label = _label_of(words, noun)
            value, end = self._value_after(number, start)
            if value is None:
                if link is _FIELD and not _NOUN.search(line, start) and not _REFERS_BACK.match(line, start):
                    self.has_unread_answer |= label in (Label.DIRECTION, Label.RATING, Label.ANSWER)
                    if "final" in words:
                        # It overrides the rest, though it can't be read.
                        self.statements.append(Statement(label, Rank.FINAL, [], [], place=(number, start)))
                continue
            clause = f"{head} {noun[0]}"
            is_a_section_s = self._is_a_section_s(label, lead, clause)
            is_foreign = _NOT_ITS_VALUE.match(line, end) or self._is_foreign(label, lead, clause)
            if is_foreign or (is_a_section_s and not self._may_lead_up(label)):
                self.has_other_text = True
                return end
            is_first = not re.search(r"[^\W\d]", line[done : noun.start() - len(head)])
            self.has_other_text |= is_a_section_s or not is_first
            is_field = link is _FIELD or end == len(line) == start
            rank = self._rank(label, words, lead, is_field, line, is_first)
            if rank == Rank.PROSE and label not in (Label.CONFIDENCE, Label.PROBABILITY, Label.SCORE):
                is_only_a_word = not noun["noun"] and not value.quantities
                if is_only_a_word or self._is_doubted(number, end, value):
                    rank = Rank.HINT
            statement = self._statement(
                label, rank, value, f"{head} {tail}", sentence + line[noun.start() : end], line[end : end + 40]
            )
            is_requested = rank >= Rank.FIELD and self._is_requested(label, words, value)
            name = min((word for word in words if _LABEL_OF.get(word) == label), default="")
            statement = replace(statement, noun=name, is_requested=is_requested, place=(number, end))
            statement = replace(statement, is_first_person=not noun["noun"] or "my" in words)
            gathered = self._set_aside if is_a_section_s else self.statements
            gathered += [statement, *self._rivals(statement, line[end : end + _REACH])]
            return end
        return None

    def _is_requested(self, label: Label, words: set[str], value: Value) -> bool:
        is_named_so = label == self._asked and words - {"my", "expected", "predicted"} == {label.name.lower()}
        return is_named_so and (label == Label.DIRECTION or bool(value.quantities))

    def _rivals(self, statement: Statement, rest: str) -> Iterator[Statement]:
        """Yield each further value of the same kind on a statement's line, as in "1, if it beats; otherwise -1".

        Such a value opens a clause, before any reason or other label. It counts as much as the first one.
        """
        is_fraction = statement.label in (Label.CONFIDENCE, Label.PROBABILITY)
        if _BET_ON_A_FALL.match(rest) and not is_fraction:
            yield replace(statement, words=[Word(-1)], quantities=[])
        if reason := _REASON.search(rest):
            # The clause that holds a colon is another field, or a scale's legend.
            openings = [each.start() for each in _NEXT_CLAUSE.finditer(rest, 0, reason.start())]
            rest = rest[: reason.start() if reason[0].isalpha() else max(openings, default=0)]
        rest = _NOUN.split(rest)[0] if not re.search(r"\d ?%? confidence", rest) else ""
        # A rival counts whatever condition or time it is given for.
        rest = re.sub(r" (?:if|when)\b|(?<=[\d%]) (?:the|next|after|later)\b", ";", rest)
        units = {each.unit for each in statement.quantities} or {""}
        for opening in _NEXT_CLAUSE.finditer(rest):
            value = self._vocabulary.value_at(rest, opening.end())
            if value is None or _NOT_ITS_VALUE.match(rest, value.end) or (is_fraction and not value.quantities):
                continue
            is_alike = all(each.unit in units and each.first == each.last for each in value.quantities)
            if self._asked == Label.DIRECTION and not is_fraction:
                is_alike = all(each.is_plain and each.first in (1, 0, -1) for each in value.quantities)
            if is_alike:
                yield replace(statement, words=value.words, quantities=value.quantities)

    def _label_words(self, head: str, tail: str) -> set[str] | None:
        """Return the words of a label, or None if any of them may change what it means."""
        if _NOT_ITS_VIEW.search(tail):
            return None
        is_probability = re.search(rf"\b(?:{Label.PROBABILITY.value})\b", head + tail)
        if is_probability:
            tail = re.sub(r"\([^()a-z]*\)|\(\d[^()]*\)", "", tail)
        else:
            # "Rating (1-5) for ACME" is still a rating.
            tail = re.sub(r"\([^()]*\)| (?:for|on|over) .*", "", tail)
        words = set(re.findall(r"[^\W\d]+(?:'d)?", re.sub(rf"(?<![a-z])(?:{UNIT})", "", f"{head} {tail}")))
        unknown = words - _HARMLESS
        if is_probability:
            unknown -= {*_OF_AN_OUTCOME, *self._vocabulary.words}
        return None if unknown else words

    def _value_after(self, number: int, start: int) -> tuple[Value | None, int]:
        """Return a label's value, which may be on the next line, and where it ends on the label's line."""
        line = self._lines[number]
        if start < len(line):
            value = self._vocabulary.value_at(line, start)
            return value, value.end if value else start
        below = self._lines[number + 1] if number + 1 < len(self._lines) and not line.endswith("|") else ""
        value = None if _LIST_ITEM.match(below) else self._vocabulary.value_at(below, 0)
        if value:
            self._line_taken_as_value = number + 1
            self.has_other_text |= bool(re.search(r"[^\W\d]", below[value.end :]))
        return value, start

    def _is_a_section_s(self, label: Label, lead: str, clause: str) -> bool:
        """Return whether its heading makes a statement someone else's, the past's or a part's."""
        is_under_heading = self._is_under_heading and "final" not in f"{lead} {clause}"
        if is_under_heading and (_NOT_ITS_VIEW.search(self._heading) or CONDITION.search(self._heading)):
            return True
        is_a_sum = _SUMS.intersection(f"{self._heading} {clause}".split()) or "final" in f"{self._heading} {clause}"
        if _PART.search(self._heading) and not is_a_sum and (self._is_under_heading or label == Label.SCORE):
            # "Market forecast" may head the whole answer.
            return not _NOUN.search(_PART.sub("", self._heading))
        return False

    def _may_lead_up(self, label: Label) -> bool:
        """Return whether the heading may only say what the answer rests on, as "Looking at the last 5 days:" does."""
        if CONDITION.search(self._heading) or re.search(rf"\b(?:{_OWNERS}|case|scenario|peers?)\b", self._heading):
            return False
        is_of_the_past = _NOT_ITS_VIEW.search(self._heading)
        # "Last week:" and "Last prediction:" say whose value it is, and a return may well be the past's own.
        is_a_title = len(self._heading.split()) < _WORDS_IN_A_HEADING and _NOUN.search(self._heading)
        return not (is_of_the_past and (label == Label.RETURN or is_a_title))

    def _is_foreign(self, label: Label, lead: str, clause: str) -> bool:
        """Return whether the start of its sentence makes a statement someone else's or a part's."""
        if CONDITION.search(lead):
            return True
        if lead.rstrip().endswith((":", "|", "-", "(")):
            return bool(_NOT_ITS_VIEW.search(lead) or _PART.search(lead) or DENIAL.search(lead))
        # In "Last return: 2%, return: 1%", the earlier field doesn't bear on this one.
        follows_a_field = ":" in lead and label not in (Label.CONFIDENCE, Label.SCORE)
        if follows_a_field or _OWN_VOICE.search(clause):
            return False
        return bool(_NOT_ITS_VIEW.search(lead) or (":" in lead and _PART.search(lead)))

    def _rank(self, label: Label, words: set[str], lead: str, is_field: bool, line: str, is_first: bool) -> Rank:
        titles = [lead if lead.endswith(": ") else "", self._heading if self._is_under_heading and is_field else ""]
        title_words = set(re.findall(r"\w+", " ".join(titles)))
        if label == Label.BACKGROUND:
            return Rank.HINT
        # A quotation, or a heading that was copied from the prompt.
        if line.startswith(">") or "your" in words:
            return Rank.PROSE
        is_listed_fact = line.startswith(("-", "•")) and self._is_under_heading
        if words & _REVISIONS and not words & {"my", "final"} and (is_listed_fact or not (is_field and is_first)):
            # It may report someone else's revision, so at most it contradicts the answer.
            may_be_own = label == self._asked or (label == Label.ANSWER and words.isdisjoint(OFTEN_QUOTED))
            return Rank.FIELD if may_be_own or label == Label.CONFIDENCE else Rank.HINT
        if words & _FINALITY or title_words & (_FINALITY - _REVISIONS | _SUMS):
            return Rank.FINAL
        if title_words & _REVISIONS and title_words <= _HARMLESS:
            return Rank.FINAL
        # Such as the inner field of "signals: signal: bullish".
        is_nested = lead.endswith(": ") and not set(re.findall(r"\w+", lead)) <= _HARMLESS | _WRAPPERS
        if is_nested or not is_field or (label == Label.SCORE and not words & _SUMS):
            return Rank.PROSE
        return Rank.FIELD

    def _is_doubted(self, number: int, end: int, value: Value) -> bool:
        """Return whether what follows a statement in prose may take it back."""
        rest = self._lines[number][end : end + 2 * _REACH]
        if self._cut_off or _CONTRAST.search(rest):
            return True
        sides: set[float] = {word.side for word in value.words}
        sides = sides or {each.first for each in value.quantities if each.is_plain}
        if not sides or not sides <= {1, 0, -1} or any(each.unit for each in value.quantities):
            return False
        later = " ".join([rest, *self._lines[number + 1 : number + 6]])[: 3 * _REACH]
        return bool(self._vocabulary.sides_in(later) - sides)

    def _statement(
        self, label: Label, rank: Rank, value: Value, qualifiers: str, sentence: str, remark: str
    ) -> Statement:
        unit = unit_in(qualifiers)
        if not unit and label == Label.ANSWER and "price" in qualifiers:
            unit = "price"
        quantities = [each if each.unit else replace(each, unit=unit) for each in value.quantities]
        outcomes = self._vocabulary.sides_in(qualifiers) if label == Label.PROBABILITY else set()
        # To a yes/no question, "a decline" may be either answer.
        is_either = self._vocabulary.yes_no and outcomes == {-1} and not re.search(r"\b(?:no|false)\b", qualifiers)
        if len(outcomes) > 1 or is_either:
            return Statement(label, rank, [], [])
        outcome = outcomes.pop() if outcomes else None
        return Statement(label, rank, value.words, quantities, remark, outcome, _scale_in(sentence + remark))


def names_a_label(name: str) -> bool:
    """Return whether a field's name, such as "expected_return", holds a label."""
    return not _LABEL_OF.keys().isdisjoint(re.findall("[a-z]+", name.lower()))


def _links(noun: re.Match[str]) -> Iterator[tuple[re.Pattern[str], str, int]]:
    """Yield each way in which the noun may lead to a value, with the words between the two and the value's start."""
    for link in (_FIELD, _VERB, _NO_VERB) if noun["noun"] else (_NO_VERB,):
        if match := link.match(noun.string, noun.end(), noun.end() + _REACH):
            yield link, match["tail"], match.end()


def _label_of(words: set[str], noun: re.Match[str]) -> Label:
    if not noun["noun"]:
        return Label.RATING if noun["rates"] else Label.ANSWER
    named = {_LABEL_OF[word] for word in words if word in _LABEL_OF}
    return next(label for label in Label if label in named)


def _scale_in(sentence: str) -> tuple[float, float] | None:
    stated = _STATED_SCALE.search(sentence)
    if stated is None:
        return None
    ends = [number_of(end) for end in stated.groups() if end]
    return (0 if len(ends) == 1 else ends[0]), ends[-1]
