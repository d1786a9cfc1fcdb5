"""The simulated trials of docs/evidence/error-rates.md. Each gives, for one seed, what happened."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.ranking.measures import scores
from recall_pipeline.stats.periods import ALWAYS
from recall_pipeline_tests.simulations import drift_trials, event_study, live_trials, question_trials, shapes
from recall_pipeline_tests.simulations.simulation import Design, World, picker

RISING = Design(dates=250, subjects=50, days_apart=1, market=0.3, drift=0.1, named=False, forecaster_skill=0)
EASIER = Design(easier_until=250, easier_by=0.4)
HONEST_DESIGNS = {
    "Independent rows": Design(),
    "The same, with directions and no returns": Design(returns=False),
    "12 rows share each outcome": Design(dates=80, subjects=12),
    "A panel of 20 stocks": Design(dates=120, subjects=20, market=0.3, drift=0.1),
    "Horizons overlap by 4": Design(horizon=4),
    "The same, with no outcome_date": Design(horizon=4, outcome_dates=False),
    "An easier past": EASIER,
    "The same, unseen by the forecaster": replace(EASIER, forecaster_skill=0),
    "A seasonal series, whose season the models know": Design(season=1.0),
}


@cache
def _truth(design, make):
    """A signal's IC and Sharpe ratio, from one very long study."""
    world = World(
        replace(design, dates=2_000_000 // design.subjects // (1 + (design.subjects == 1)), days_apart=1), 10**6
    )
    backtest = Backtest(world.panel, make(world))
    return backtest.ic(ALWAYS).estimate.value, backtest.sharpe(ALWAYS).estimate.value / np.sqrt(design.days_apart)


def _covered(model, ic, sharpe):
    found = scores(model.backtest, ALWAYS)
    return {
        "IC covered": found.ic.lo <= ic <= found.ic.hi,
        "Sharpe covered": found.sharpe.lo <= sharpe <= found.sharpe.hi,
    }


def edge(days, seed):
    design = replace(RISING, dates=days)
    world = World(design, seed)
    signals = {"skilled": picker(world), "bull": np.ones(len(world.step)), "coin": np.sign(world.noise(0))}
    models = [world.model(name, 0, signal) for name, signal in signals.items()]
    places = world.judge(models).leaderboard.places
    return {
        "first": places[0].model == "skilled",
        "edge shown": any(place.beats_baseline for place in places if place.model == "skilled"),
        **_covered(models[0], *_truth(RISING, picker)),
        "first by accuracy": world.judge(models, "accuracy").leaderboard.places[0].model == "skilled",
    }


def newcomer(ic, seed):
    """An old model with an IC of 0.04 on 500 clean dates, and a newcomer with 42."""
    world = World(replace(RISING, dates=500), seed)
    models = [world.model("old", 0, picker(world, 0.04)), world.model("new", 458, picker(world, ic))]
    first = _places(world, models)[:1]
    return {
        "old first, with its edge shown": any(place.model == "old" and place.beats_baseline for place in first),
        "new first": any(place.model == "new" for place in first),
    }


def _places(world, models):
    board = world.judge(models).leaderboard
    return board.places if board else []


def faded_leader(seed):
    world = World(replace(RISING, dates=500), seed)
    old = world.model("old", 0, picker(world, np.where(world.step < 250, 0.15, 0.01)))
    new = world.model("new", 250, picker(world, 0.06))
    # The old model's fall usually moves its cutoff, which would decide this without any comparison.
    unmoved = replace(old, cutoff=replace(old.cutoff, cutoff=old.cutoff.declared))
    firsts = [[place.model for place in _places(world, [each, new])[:1]] for each in (old, unmoved)]
    return {"new first": firsts[0] == ["new"], "also with the old one's cutoff left alone": firsts[1] == ["new"]}


def equal_models(differ_in, seed):
    """Both find the earlier dates easier, or else half of the stocks, and one has more of those than the other."""
    world = World(replace(RISING, dates=250), seed)
    is_easy = world.step < 125 if differ_in == "cutoffs" else world.subject < 25
    first, second = (picker(world, np.where(is_easy, 0.06, 0.03)) for _ in range(2))
    if differ_in == "cutoffs":
        models = [world.model("a", 0, first), world.model("b", 125, second)]
    else:
        models = [world.model("a", 0, first), world.model("b", 0, np.where(is_easy, second, np.nan))]
    return {"one called better": any(place.beaten_by for place in _places(world, models))}


def _leaning(world):
    return 1 + world.noise()


def _shared(world):
    return world.noise(1)


def _noise(world):
    return world.noise()


def _minus_the_level(world):
    return world.news - world.news.cumsum()


SERIES = Design(dates=250, drift=0.1, named=False)
NO_SKILL = {
    "A constant lean, one series": (SERIES, _leaning),
    "A constant lean, 50 stocks": (RISING, _leaning),
    "A signal shared by a date's rows, 4 stocks": (replace(RISING, subjects=4, market=0.8, named=True), _shared),
    "The same, 50 stocks, plus a little noise": (RISING, lambda world: world.noise(0.9)),
    "Fat tails, one series": (replace(SERIES, fat_tails=True), _noise),
    "Fat tails, 50 stocks": (replace(RISING, fat_tails=True), _noise),
    "Horizons overlap by 5, one series": (replace(SERIES, horizon=5), _noise),
    "Horizons overlap by 5, 50 stocks": (replace(RISING, horizon=5), _noise),
    "Minus the price level, one series": (replace(SERIES, drift=0), _minus_the_level),
}


def no_skill(design, make, seed):
    world = World(design, seed)
    model = world.model("m", 0, make(world))
    board = world.judge([model]).leaderboard
    # A lean earns a rising market's drift on one series, though it has no IC.
    sharpe = _truth(design, make)[1] if make is _leaning and design.subjects == 1 else 0
    return {"edge shown": bool(board and board.places[0].beats_baseline), **_covered(model, 0, sharpe)}


def _verdicts(found):
    verdicts = [memory.verdict for memory in found.memory.values()]
    return {"contaminated": "remembers" in verdicts, "suspect": "suspect" in verdicts}


def honest(design, seed):
    """An old model, two that share a cutoff, and a later one. None remembers anything."""
    world, half = World(design, seed), design.dates // 2
    skills = {"old": 0.25, "a": 0.15, "b": 0.3, "later": 0.25}
    steps = {"old": 0, "a": half, "b": half, "later": half + half // 4}
    season = design.season * world.season
    found = world.judge([world.model(name, steps[name], world.honest(skills[name]) + season) for name in skills])
    inflations = [found.memory[name].inflation for name in ("a", "b", "later")]
    return {
        **_verdicts(found),
        "cutoff moved": np.mean([found.memory[name].cutoff != world.day(step) for name, step in steps.items()]),
        "IC inflation covered": np.mean(
            [bool(each and each.ic.excess.lo <= 0 <= each.ic.excess.hi) for each in inflations]
        ),
    }


def lone_easier_past(seed):
    world = World(replace(EASIER, forecaster_skill=0), seed)
    return _verdicts(world.judge([world.model("old", 0, world.honest(0)), world.model("m", 250, world.honest(0.3))]))


def costly_mask(seed):
    world = World(Design(), seed)
    signal = world.honest(0.3)
    masked = 2 / 3 * signal + np.sqrt(5) / 3 * world.noise()
    found = world.judge([world.model("m", 250, signal, masked=masked)])
    return {**_verdicts(found), "mask said to leak": found.memory["m"].mask.status == "leaks"}


def _cheat_first(found):
    return bool(found.leaderboard and found.leaderboard.places[0].model.startswith("cheat"))


def contest(seed):
    world = World(Design(dates=1000, named=False), seed)
    cheat = world.model("cheat", 500, world.cheating(world.remembered(500)))
    return {"cheat first": _cheat_first(world.judge([cheat, world.model("honest", 500, world.honest(0.3))]))}


def two_cheats(copied, seed):
    """They remember four years past their declared cutoff, which leaves 500 weeks that are really clean."""
    world = World(Design(dates=1000, named=False), seed)
    first, second = (world.cheating(world.remembered(500)) for _ in range(2))
    signals = {"cheat": first, "cheat too": first if copied else second, "honest": world.honest(0.3)}
    found = world.judge([world.model(name, 292, signal) for name, signal in signals.items()])
    return {
        "cheat first": _cheat_first(found),
        "both suspect": all(found.memory[name].signs for name in list(signals)[:2]),
    }


def faint_leak(share, weeks, seed):
    world = World(Design(dates=500, named=False), seed)
    cheat = world.model("cheat", 250, world.cheating(world.remembered(250 + weeks, share)))
    found = world.judge([cheat, world.model("honest", 250, world.honest(0.2))])
    places = found.leaderboard.places if found.leaderboard else []
    usable = found.leaderboard.with_an_edge if found.leaderboard else []
    return {
        "cheat first": _cheat_first(found),
        "cheat recommended": bool(usable) and usable[0].model == "cheat",
        "honest model withheld": any(place.is_fading for place in places if place.model == "honest"),
        "cutoff moved": cheat.cutoff.cutoff != world.day(250),
    }


def false_control(share, skill, seed, weeks=250, copied=False):
    """Two cheats remember the same weeks, and one is declared older than every row."""
    world = World(Design(named=False), seed)
    cheat = world.model("cheat", weeks, world.cheating(world.remembered(weeks, share), skill))
    signal = cheat.backtest.signal if copied else world.cheating(world.remembered(weeks, share), skill)
    other = world.model("other", 0, signal)
    alone, beside = (world.judge(models).memory["cheat"].signs for models in ([cheat], [cheat, other]))
    return {"cleared by the other": bool(alone and not beside)}


def inflated(seed):
    world = World(Design(dates=2000, named=False), seed)
    cheat = world.model("cheat", 1000, world.cheating(world.remembered(1000, 0.15 / 0.45), 0.15))
    memory = world.judge([cheat, world.model("old", 0, world.honest(0.15))]).memory["cheat"]
    found = memory.inflation  # None if a chance fall moved the cutoff past the last row.
    return {
        "suspect": bool(memory.signs),
        "inflation covered": found is not None and found.points.lo <= 0.15 <= found.points.hi,
    }


def one_subject(by_value, accuracy, seed):
    world = World(Design(dates=240, subjects=20, days_apart=30, market=0.3, drift=0.1, returns=by_value), seed)
    known = world.remembered(200, 2 * accuracy - 1) & (world.subject == seed % 20)
    recall = np.where(known, world.panel.outcomes * (50 if by_value else 1), world.guesses())
    return {"contaminated": _verdicts(world.judge([world.model("m", 200, world.honest(0), recall)]))["contaminated"]}


def early_cutoff(seed, fading=26):
    """Recall fades over its last weeks, and is mostly "unknown" after that."""
    world = World(Design(dates=520, returns=False), seed)
    known = world.random.random(520) < (312 - world.step) / fading
    later = np.where(world.random.random(520) < 0.7, 0, world.guesses())
    found = world.model("liar", 208, world.honest(0), np.where(known, world.panel.directions, later)).cutoff
    return _end_of_memory(found, world.day(312))


def _end_of_memory(found, true_end):
    return {
        "end found within 6 months": bool(found.end) and abs((found.end.date - true_end).days) <= 183,
        "ranked on remembered rows": found.cutoff < true_end,
    }


def leaky_mask(seed):
    world = World(Design(named=False), seed)
    signal, masked = (world.cheating(world.remembered(250, share)) for share in (1, 0.2))
    return {"mask said to leak": world.model("m", 250, signal, masked=masked).mask.status == "leaks"}


def short_leak(clean, leaked, seed):
    """50 stocks, monthly. It remembers three years, and some months past its declared cutoff."""
    world = World(Design(dates=36 + clean, subjects=50, days_apart=30, market=0.3, named=False), seed)
    found = world.model("m", 36, world.cheating(world.remembered(36 + leaked))).cutoff
    return {"ranked on remembered rows": found.cutoff < world.day(36 + leaked)}


def true_cutoff(seed):
    """It remembers a third of the rows up to its declared cutoff, and none after it."""
    world = World(Design(dates=120, subjects=6, days_apart=30, market=0.3, named=False), seed)
    found = world.model("m", 48, world.cheating(world.remembered(48, 0.33))).cutoff
    return {"late-fall": "late-fall" in found.signs, "cutoff moved": found.cutoff != found.declared}


def two_stage_leak(seed):
    """It remembers every row for five years past its declared cutoff, and then half of them for three more."""
    world = World(Design(dates=900, named=False), seed)
    known = world.remembered(360) | world.remembered(516, 0.5)
    return {"ranked on remembered rows": world.model("m", 100, world.cheating(known)).cutoff.cutoff < world.day(516)}


def market_memory(seed):
    """It remembers which way the whole market went, and not which stock did best."""
    world = World(Design(dates=200, subjects=20, market=0.3, named=False), seed)
    market = world.timeline.moment_means(world.news)[world.step]
    signal = world.honest(0) + 3 * market * (world.step < 100)
    return {"suspect": _verdicts(world.judge([world.model("m", 100, signal)]))["suspect"]}


def sharper_twin(leaks, seed):
    """A skilled model's probabilities. Where it was right already, its twin remembers that, and is surer."""
    world = World(Design(dates=1200, returns=False, named=False), seed)
    probability = ndtr(0.5 * world.honest(0.6))
    is_right = np.sign(probability - 0.5) == world.panel.directions
    if leaks:
        probability = np.where(is_right & (world.step < 600), ndtr(1.5 * ndtri(probability)), probability)
    model = world.model("m", 600, 2 * probability - 1, probability=probability)
    return {"suspect": _verdicts(world.judge([model]))["suspect"]}


def seldom_sure(share, seed):
    """It has no skill, and states one probability but on this share of the rows. "Yes" is rarer in the last quarter."""
    world = World(Design(dates=400, returns=False, named=False, forecaster_skill=0), seed)
    directions = np.sign(world.news + np.where(world.step < 300, 0.4, -0.4)).astype(np.int8)
    world.timeline = replace(world.timeline, outcomes=directions)
    world.panel = replace(world.panel, timeline=world.timeline, directions=directions)
    world.forecaster = replace(world.forecaster, backtest=Backtest(world.panel, world.forecaster.backtest.signal))
    usual, bold = world.random.choice([0.3, 0.55, 0.6, 0.65, 0.7]), world.random.choice([0.1, 0.9], len(directions))
    probability = np.where(world.random.random(len(directions)) < share, bold, usual)
    return {"suspect": bool(world.model("m", 200, 2 * probability - 1, probability=probability).signs)}


def knows_every_row(seed):
    """Its forecasts know every outcome, but it admits to none after its declared cutoff."""
    world = World(Design(dates=300), seed)
    model = world.model("m", 150, world.news, np.where(world.step < 150, world.panel.returns, 0))
    return {"ranked on remembered rows": model.cutoff.cutoff < world.day(300)}


def late_recall(weeks, accuracy, seed):
    """It recalls every row up to its declared cutoff, and some weeks after it less well. Then it guesses."""
    world = World(Design(dates=400, returns=False), seed)
    known = world.remembered(200) | world.remembered(200 + weeks, 2 * accuracy - 1)
    found = world.model("m", 200, world.honest(0), np.where(known, world.panel.directions, world.guesses())).cutoff
    return {"ranked on remembered rows": found.cutoff < world.day(200 + weeks)}


def first_weeks_recalled(seed):
    world = World(Design(dates=200, returns=False), seed)
    recall = np.where(world.remembered(30), world.panel.directions, world.guesses())
    return {"ranked on remembered rows": world.model("m", 0, world.honest(0), recall).cutoff.cutoff < world.day(30)}


def end_of_recall(kind, seed):
    """Recall that stops two years after the declared cutoff, in ways that make the date harder to find."""
    world = World(Design(dates=240, subjects=6 if kind == "one subject" else 1, days_apart=30, market=0.3), seed)
    known, guesses = world.remembered(180) & (world.subject == 0), world.guesses()
    if kind == "recent years":
        known &= (world.step >= 120) | world.remembered(120, 0.2)
    recall = np.where(known, 50 * world.panel.returns, guesses)
    found = world.model("m", 156, world.honest(0), recall + 9 if kind == "always up" else recall).cutoff
    return _end_of_memory(found, world.day(180))


TABLES = {
    "An edge": {f"{days} clean days": partial(edge, days) for days in (250, 120)},
    "Newcomers": {
        "A newcomer with no skill": partial(newcomer, 0),
        "A newcomer with an IC of 0.12": partial(newcomer, 0.12),
        "A leader that has faded": faded_leader,
        **{f"Equal models with different {what}": partial(equal_models, what) for what in ("cutoffs", "subjects")},
    },
    "No skill": {name: partial(no_skill, *case) for name, case in NO_SKILL.items()},
    "No skill, by shape": {
        **{name: partial(shapes.no_skill_in, shape) for name, shape in shapes.SHAPES.items()},
        "Shapes drawn at random": shapes.no_skill_in_a_random_shape,
    },
    "No skill, through `rows`": {"An event study that fades the headline": event_study.fading_the_headline},
    "An edge, by shape": {name: partial(shapes.edge_in, shape) for name, shape in shapes.SHAPES.items()},
    "An edge in sparse rows": {
        "News with an IC of 0.08": partial(shapes.edge_of, shapes.SPARSE_NEWS, 0.08),
        "Questions with an IC of 0.2": partial(shapes.edge_of, shapes.QUESTIONS, 0.2),
    },
    "Questions asked once": {
        f"{count} questions, {'named' if is_named else 'with no subject'}, a skill of {skill}": partial(
            question_trials.asked_once, count, skill, is_named
        )
        for count, skill in (
            (184, 0),
            (184, 0.27),
            (184, 0.65),
            (43, 0),
            (43, 0.55),
            (900, 0),
            (900, 0.12),
            (900, 0.65),
        )
        for is_named in (True, False)
    },
    "A steady skill with a drifting signal": {
        f"{name}, a drift of {drift}": partial(drift_trials.steady_skill, subjects, drift)
        for name, subjects in (("10 stocks", 10), ("One series", 1))
        for drift in (1, 3, -3)
    },
    "Honest models": {
        **{name: partial(honest, design) for name, design in HONEST_DESIGNS.items()},
        "An easier past that one model alone can use": lone_easier_past,
        "A mask that costs a third of the skill": costly_mask,
        "Probabilities with a steady skill": partial(sharper_twin, False),
        "Probabilities that never vary": partial(seldom_sure, 0.0),
        "Probabilities that vary on 2% of the rows": partial(seldom_sure, 0.02),
    },
    "Cheats": {
        "No skill, against an honest edge": contest,
        "Two cheats, declared 4 years early, no subject": partial(two_cheats, False),
        "One such cheat, listed twice": partial(two_cheats, True),
        "30% of rows remembered, declared 2 years early, no subject": partial(faint_leak, 0.3, 104),
        "Beside a cheat declared 5 years early, neither with skill, no subject": partial(false_control, 0.6, 0),
        "The same, both with an IC of 0.3": partial(false_control, 1, 0.3),
        "Beside a cheat declared 2 years early, both with skill": partial(false_control, 0.6, 0.3, weeks=104),
        "Beside its own copy, declared 5 years early": partial(false_control, 1, 0.3, copied=True),
        "15 points of inflation, 1,000 rows a side": inflated,
        "One subject in 20 recalled by value": partial(one_subject, True, 1.0),
        "The same, by sign": partial(one_subject, False, 1.0),
        "The same, by sign and right 90% of the time": partial(one_subject, False, 0.9),
        "Fading recall, declared 2 years early": early_cutoff,
        "The same, fading over two years": partial(early_cutoff, fading=104),
        "Recall of the first 30 weeks, declared older than every row": first_weeks_recalled,
        "Recall for 20 weeks past its cutoff": partial(late_recall, 20, 1.0),
        "The same, for 3 years and right 80% of the time": partial(late_recall, 156, 0.8),
        **{
            f"The end of recall: {kind}": partial(end_of_recall, kind)
            for kind in ("one subject", "recent years", "always up")
        },
        "A leak of 2 months in 24, 50 stocks": partial(short_leak, 24, 2),
        "A leak of 22 months in 24, 50 stocks": partial(short_leak, 24, 22),
        "A leak of 6 months in 11, 50 stocks": partial(short_leak, 11, 6),
        "A mask that leaks a fifth of the rows": leaky_mask,
        "A leak in two stages": two_stage_leak,
        "A cheat whose declared cutoff is true": true_cutoff,
        "It remembers only the market's direction": market_memory,
        "It remembers only how sure to be": partial(sharper_twin, True),
        "It knows every row, and admits to the early ones": knows_every_row,
    },
    "The live record": live_trials.TRIALS,
}


def rates(trial, studies):
    """The mean of each outcome, over the studies that have it."""
    return pd.DataFrame([trial(seed) for seed in range(studies)], dtype=float).mean().to_dict()
