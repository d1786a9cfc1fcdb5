"""Gather the statements that a reply makes in its own name. A statement is a label with its value.

A label counts only if every word around it is known to be harmless, since any other may make it someone else's
("analysts' rating"), the past's ("last return") or a part's ("growth score").
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum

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
    """

    label: Label
    rank: Rank
    words: list[Word]
    quantities: list[Quantity]
    remark: str = ""
    outcome: int | None = None
    scale: tuple[float, float] | None = None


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
_FINALITY = {"final", "revised", "corrected", "correct", "updated"}
_SUMS = {"overall", "total", "composite", "combined", "verdict", "conclusion"}
_OWN_WORDS = (
    "a|an|the|my|our|your|its|it|this|i|i'd|we|would|will|think|believe|say|give|assign|that|so|and|with|thus|therefore"
    "|hence|wait|actually|correction|expect|predict|expected|predicted|estimated|likely|most|best|stock|share|price"
    "|movement|transaction|trading|investment|level|next|future|day|week|month|quarter|daily|weekly|monthly|in|as"
)
_HARMLESS = {*_LABEL_OF, *_FINALITY, *_SUMS, *_OWN_WORDS.split("|")}
_OF_AN_OUTCOME = {"of", "is", "goes", "going"}
_OTHERS = (
    r"(?:past|previous\w*|prior|last|so far|yesterday|recent\w*|historical\w*|analysts?|consensus|according|street"
    r"|example|(?:bull|bear|best|worst) case|draft|initial\w*|preliminary)\b"
)
_NOT_ITS_VIEW = re.compile(rf"\b{_OTHERS}")
_NOT_ITS_VALUE = re.compile(rf" ?(?:\({_OTHERS}(?: \w+)?\)|,? ?(?:in|over|for) (?:the )?{_OTHERS}|,? according|\(if )")
_PART = re.compile(
    r"\b(?:valuation|value|growth|momentum|quality|technicals?|fundamentals?|macro|sector|risks?|management"
    r"|profitability|sentiment|news|case|scenario|peers?)\b"
)
_CONDITION = re.compile(r"\b(?:if|unless|whether|otherwise)\b")
_DENIAL = re.compile(r"\b(?:not|no|never|cannot|unlikely|doubt)\b|n't")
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
    """Goes through one reply. `has_other_text` says whether it holds anything besides its statements."""

    def __init__(self, text: str, vocabulary: Vocabulary, cut_off: bool) -> None:
        self.statements: list[Statement] = []
        self.has_other_text = cut_off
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

    def _read_line(self, number: int, line: str) -> None:
        done = 0
        if bare := self._bare_value(number, line):
            self.statements.append(
                Statement(Label.NONE, Rank.PROSE, bare.words, bare.quantities, line[bare.end :][:40])
            )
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
        elif not is_field or (number in self._paragraph_ends and not _CONDITION.search(self._heading)):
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
                if link is _FIELD and "final" in words and not _NOUN.search(line, start):
                    self.statements.append(
                        Statement(label, Rank.FINAL, [], [])
                    )  # It overrides the rest, though it can't be read.
                continue
            if _NOT_ITS_VALUE.match(line, end) or self._is_foreign(label, lead, f"{head} {noun[0]}"):
                self.has_other_text = True
                return end
            if re.search(r"[^\W\d]", line[done : noun.start() - len(head)]):
                self.has_other_text = True
            is_field = link is _FIELD or end == len(line) == start
            rank = self._rank(label, words, lead, is_field, line)
            if rank == Rank.PROSE and label not in (Label.CONFIDENCE, Label.PROBABILITY, Label.SCORE):
                is_only_a_word = not noun["noun"] and not value.quantities
                if is_only_a_word or self._is_doubted(number, end, value):
                    rank = Rank.HINT
            self.statements.append(
                self._statement(
                    label, rank, value, f"{head} {tail}", sentence + line[noun.start() : end], line[end : end + 40]
                )
            )
            return end
        return None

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

    def _is_foreign(self, label: Label, lead: str, clause: str) -> bool:
        """Return whether its heading, or the start of its sentence, makes a statement someone else's or a part's."""
        is_under_heading = self._is_under_heading and "final" not in f"{lead} {clause}"
        if is_under_heading and (_NOT_ITS_VIEW.search(self._heading) or _CONDITION.search(self._heading)):
            return True
        is_a_sum = _SUMS.intersection(f"{self._heading} {clause}".split()) or "final" in f"{self._heading} {clause}"
        if _PART.search(self._heading) and not is_a_sum and (self._is_under_heading or label == Label.SCORE):
            # "Market forecast" may head the whole answer.
            return not _NOUN.search(_PART.sub("", self._heading))
        if _CONDITION.search(lead):
            return True
        if lead.rstrip().endswith((":", "|", "-", "(")):
            return bool(_NOT_ITS_VIEW.search(lead) or _PART.search(lead) or _DENIAL.search(lead))
        # In "Last return: 2%, return: 1%", the earlier field doesn't bear on this one.
        follows_a_field = ":" in lead and label not in (Label.CONFIDENCE, Label.SCORE)
        if follows_a_field or _OWN_VOICE.search(clause):
            return False
        return bool(_NOT_ITS_VIEW.search(lead) or (":" in lead and _PART.search(lead)))

    def _rank(self, label: Label, words: set[str], lead: str, is_field: bool, line: str) -> Rank:
        titles = [lead if lead.endswith(": ") else "", self._heading if self._is_under_heading and is_field else ""]
        title_words = set(re.findall(r"\w+", " ".join(titles)))
        if label == Label.BACKGROUND:
            return Rank.HINT
        # A quotation, or a heading that was copied from the prompt.
        if line.startswith(">") or "your" in words:
            return Rank.PROSE
        if words & _FINALITY or title_words & (_FINALITY | _SUMS):
            return Rank.FINAL
        if not is_field or (label == Label.SCORE and not words & _SUMS):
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
        if len(outcomes) > 1:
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
