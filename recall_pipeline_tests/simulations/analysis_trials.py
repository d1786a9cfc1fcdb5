"""The simulated trials of the analysis and the advice. Each gives, for one seed, what happened."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from recall_pipeline.analysis.blend import CleanSignal
from recall_pipeline.analysis.exposures import Exposures
from recall_pipeline.analysis.ranked_bets import RankedBets
from recall_pipeline.analysis.residual import residual_ic
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.ranking.measures import scores
from recall_pipeline.report.advice.recommendation import with_advice
from recall_pipeline.results.analysis import blend_record, with_analysis
from recall_pipeline.results.types import ModelResult, Result
from recall_pipeline.stats.periods import ALWAYS, Period
from recall_pipeline.stats.ranks import centred
from recall_pipeline_tests.simulations.shapes import (
    SHAPES,
    SPARSE_NEWS,
    WITHOUT_SKILL,
    Shape,
    Study,
    random_shape,
    shows_edge,
)
from recall_pipeline_tests.simulations.simulation import Design, World

STOCKS = Shape(days=250, subjects=60, fat_tails=True)


def _standard(values):
    return (values - values.mean()) / values.std()


def ics(panel, signal, columns=None, groups=None):
    """The estimates of the IC and of the residual IC."""
    backtest = Backtest(panel, signal)
    exposures = Exposures.of(panel, pd.DataFrame(columns), groups)
    return backtest.ic(ALWAYS).estimate, residual_ic(RankedBets(backtest, ALWAYS), exposures).estimate


def _edges(found):
    return {"edge shown": shows_edge(found[0]), "residual edge shown": shows_edge(found[1])}


def _sector_moves(panel: Panel, sectors):
    """Each row's sector's mean return at its moment."""
    return panel.returns - centred(panel.returns, panel.timeline.steps * (sectors.max() + 1) + sectors)


def sector_bet(panel, sectors, random):
    """It foresees part of each sector's move, and knows nothing of the stocks within it."""
    signal = 0.3 * _standard(_sector_moves(panel, sectors)) + random.standard_normal(len(panel))
    return _edges(ics(panel, signal, {"sector": sectors}, "sector"))


def factor_copy(panel, sectors, random):
    """The factor has a real edge and a long tail, as a valuation ratio does. The signal is the factor plus noise."""
    factor = np.exp(0.15 * _standard(panel.outcomes).clip(-3, 3) + random.standard_normal(len(panel)))
    return _edges(ics(panel, factor + random.standard_normal(len(panel)), {"value": factor}))


def flag_of_a_factor(panel, sectors, random):
    """Only the top fifth of the factor does well, and the signal flags that fifth."""
    factor = random.standard_normal(len(panel))
    is_top = pd.Series(factor).groupby(panel.timeline.steps).rank(pct=True).to_numpy() > 0.8
    returns = panel.returns + np.where(is_top, 0.2 * panel.returns.std(), 0)
    paid = Panel(panel.timeline, np.sign(returns).astype(np.int8), returns)
    return _edges(ics(paid, np.where(is_top, 1.0, 0.0), {"value": factor}))


def stock_picker(panel, sectors, random):
    """It foresees part of each stock's move beyond its sector's. The factor is of no use to it."""
    signal = 0.07 * _standard(panel.returns - _sector_moves(panel, sectors)) + random.standard_normal(len(panel))
    raw, residual = ics(panel, signal, {"value": random.standard_normal(len(panel)), "sector": sectors}, "sector")
    return {"IC": raw.value, "residual IC": residual.value, **_edges((raw, residual))}


def blend_without_skill(panel, sectors, random, models=30):
    """The models' errors are correlated by a half."""
    shared = random.standard_normal(len(panel))
    candidates = {
        f"m{number}": CleanSignal(Backtest(panel, shared + random.standard_normal(len(panel))), ALWAYS)
        for number in range(models)
    }
    record = blend_record(candidates, Exposures([]))
    return {"edge shown": record.ic.lo > 0, "said to beat its leader": record.gain.lo > 0}


def on_shape(trial, shape, seed):
    study = Study(shape, seed)
    return trial(study.panel, study.sectors[study.subject], study.random)


def sparse_news_with_groups(foresees, seed):
    """Two headlines a day on 200 stocks in 5 sectors, so that most are the only one of their sector and day."""
    study = Study(replace(SPARSE_NEWS, days=750, busy_day=0, sector=0.3), seed)
    sectors = study.sectors[study.subject]
    sector_levels = np.column_stack([study.levels[:, study.sectors == each].mean(axis=1) for each in study.sectors])
    of_the_sector = study.change(sector_levels, study.bar, study.bar + study.horizon)
    known = of_the_sector if foresees == "sectors" else study.returns - of_the_sector
    found = ics(study.panel, 0.3 * _standard(known) + study.noise(), {"sector": sectors}, "sector")
    return {"IC": found[0].value, "residual IC": found[1].value, **_edges(found)}


def no_residual_skill(shape, seed):
    """A signal that uses only the past, with the price level as a factor and with the sectors as groups."""
    study = Study(shape or random_shape(seed), seed)
    signal = WITHOUT_SKILL[seed % len(WITHOUT_SKILL)](study)
    columns = {"price": study.price_level() + 0.02 * study.noise(), "sector": study.sectors[study.subject]}
    return {
        "with past returns alone": shows_edge(ics(study.panel, signal)[1]),
        "with a factor and groups": shows_edge(ics(study.panel, signal, columns, "sector")[1]),
    }


def result_of(world, models, cost_bps=0, columns=None, groups=None, measure="ic", tradable=None, trials=1):
    """The result of a study of these simulated models, with its advice."""
    models = [
        replace(
            model, backtest=Backtest(world.panel, model.backtest.signal, None, cost_bps, model.backtest.probability)
        )
        for model in models
    ]
    found = world.judge(models, measure, trials)
    ranks = {place.model: rank for rank, place in enumerate(found.leaderboard.places, 1)} if found.leaderboard else {}
    lines = [
        ModelResult(
            model.id,
            found.unranked.get(model.id, ["ranked"])[0],
            model.cutoff.declared,
            "stated",
            "imported",
            rank=ranks.get(model.id),
            clean=scores(model.backtest, Period(model.cutoff.cutoff)),
            memory=found.memory[model.id],
        )
        for model in sorted(models, key=lambda model: ranks.get(model.id, len(models) + 1))
    ]
    result = Result("", False, "", lines, has_returns=world.panel.has_returns, cost_bps=cost_bps)
    result = with_analysis(
        replace(result, leaderboard=found.leaderboard),
        {model.id: model for model in models},
        pd.Series(world.subject).map("S{}".format),
        pd.DataFrame(columns),
        groups,
        tradable,
    )
    return with_advice(result)


def honest_edge(design, skill, seed):
    """The study gives no costs and no factors."""
    world = World(design, seed)
    result = result_of(world, [world.model("m", 0, world.honest(skill))])
    if not result.leaderboard or not result.leaderboard.with_an_edge:
        return {"edge shown": False}
    failures = result.models[0].failures.keys()
    return {
        "edge shown": True,
        "sent to a live test, of those": "live-test" in failures,
        "refused otherwise, of those": bool(failures - {"live-test"}),
    }


TABLES = {
    "An honest edge keeps its advice": {
        "50 stocks": partial(honest_edge, Design(250, 50, 1, market=0.3, drift=0.1, named=False), 0.03),
        "50 stocks with fat tails": partial(honest_edge, Design(250, 50, 1, 0.3, fat_tails=True, named=False), 0.03),
        "One series": partial(honest_edge, Design(drift=0.1, named=False), 0.12),
        "One series with fat tails": partial(honest_edge, Design(drift=0.1, fat_tails=True, named=False), 0.1),
    },
    "The residual IC": {
        "A pure sector bet": partial(on_shape, sector_bet, STOCKS),
        "A copy of a factor plus noise": partial(on_shape, factor_copy, STOCKS),
        "A flag for a factor's top fifth": partial(on_shape, flag_of_a_factor, STOCKS),
        "A stock picker": partial(on_shape, stock_picker, STOCKS),
    },
    "Sparse news with groups": {
        f"It foresees {what}": partial(sparse_news_with_groups, what) for what in ("sectors", "stocks within them")
    },
    "A sector bet, by shape": {
        name: partial(on_shape, sector_bet, shape)
        for name, shape in SHAPES.items()
        if shape.subjects > 1 and "questions" not in name
    },
    "A copy of a factor, by shape": {name: partial(on_shape, factor_copy, shape) for name, shape in SHAPES.items()},
    "No residual skill, by shape": {
        **{name: partial(no_residual_skill, shape) for name, shape in SHAPES.items()},
        "Shapes drawn at random": partial(no_residual_skill, None),
    },
    "The blend": {
        "30 models with no skill": partial(on_shape, blend_without_skill, replace(STOCKS, days=120, subjects=20)),
        "The same, on one series held for 10 days": partial(
            on_shape, blend_without_skill, SHAPES["One series held for 10 days"]
        ),
    },
}
