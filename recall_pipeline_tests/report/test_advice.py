"""What the report advises, for models whose faults are known."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from recall_pipeline import audit
from recall_pipeline.forward.live_record import LiveRecord
from recall_pipeline.forward.live_rows import LiveCounts
from recall_pipeline.report.advice.recommendation import next_steps, with_advice
from recall_pipeline.report.tables import analysis_tables, check_tables
from recall_pipeline.results.analysis import with_analysis
from recall_pipeline.results.exports import summary
from recall_pipeline.stats.estimates import Interval
from recall_pipeline.stats.ranks import centred
from recall_pipeline_tests.simulations.advice_trials import edge_in, foreseeing, world_with_a_gap
from recall_pipeline_tests.simulations.analysis_trials import result_of
from recall_pipeline_tests.simulations.simulation import Design, World

# Monthly, so that an edge which a few rows can show has a believable Sharpe ratio.
STOCKS = Design(dates=200, subjects=30, days_apart=30, market=0.3, named=True, forecaster_skill=0)


def advice(result):
    return "\n".join(next_steps(result))


def sector_parts(world):
    """Each row's sector, its sector's move beyond the market's, and its own move beyond its sector's."""
    sectors = world.subject % 5
    own = centred(world.news, world.step * 5 + sectors)
    return sectors, centred(world.news, world.step) - own, own


def test_costs_turn_use_into_a_refusal():
    world = World(STOCKS, 0)
    models = [world.model("m", 0, 0.15 * sector_parts(world)[2] + world.noise(0))]
    free = result_of(world, models)
    breakeven = free.models[0].analysis.costs.breakeven_bps.value
    cheap, marginal, dear = (result_of(world, models, share * breakeven) for share in (0.3, 0.95, 1.5))
    assert advice(free).startswith(f"Use m. No costs are charged, and its profit would end at {breakeven:.1f} bps")
    assert advice(cheap).startswith("Use m. After costs")
    assert marginal.verdict.endswith("but shows no clear profit after costs.")
    assert dear.verdict.endswith("but loses money after costs.")
    assert "Use m" not in advice(marginal) + advice(dear)
    assert [each.models[0].warnings for each in (free, cheap, marginal, dear)] == [[], [], [], ["unprofitable"]]


def test_a_sector_bet_gives_way_to_a_weaker_stock_picker():
    world = World(STOCKS, 0)
    sectors, between, own = sector_parts(world)
    models = [
        world.model("sector_only", 0, 2 * between + world.noise(0)),
        world.model("picker", 0, 0.1 * own + world.noise(0)),
    ]
    assert advice(result_of(world, models)).startswith("Use sector_only.")
    result = result_of(world, models, columns={"sector": sectors}, groups="sector")
    use, refusal, *others = next_steps(result)
    assert result.verdict.endswith(
        "but shows no edge beyond sector; picker, ranked 2, is the best that fails no check."
    )
    assert use.startswith("Use picker.")
    assert refusal.startswith("Don't use sector_only as it is: with sector, reversal and momentum taken out")
    assert "most resembles a bet on sector" in refusal
    assert not any("blend" in step for step in others)


def test_groups_are_taken_out_of_subjects_too_few_for_a_cross_section():
    used = {"sector bet": 0, "picker": 0}
    for seed in range(10):
        world = World(replace(STOCKS, dates=600, subjects=4), seed)
        sectors = world.subject % 2
        own = centred(world.news, world.step * 2 + sectors)
        for name, part in (("sector bet", world.news - own), ("picker", own)):
            model = world.model("m", 0, 0.4 * part + world.noise(0))
            used[name] += advice(result_of(world, [model], columns={"g": sectors}, groups="g")).startswith("Use m")
    assert used["sector bet"] <= 2
    assert used["picker"] == 10


def test_a_control_that_was_asked_for_and_cannot_be_made_is_no_pass():
    world = World(STOCKS, 0)
    picker = [world.model("m", 0, 0.15 * sector_parts(world)[2] + world.noise(0))]
    alone = result_of(world, picker, columns={"g": world.subject}, groups="g")
    assert list(alone.models[0].failures) == ["factors"]
    assert "may be a bet on those groups" in advice(alone)
    signs = World(Design(dates=800, returns=False, named=False), 0)
    honest = [signs.model("m", 0, signs.honest(0.25))]
    assert result_of(signs, honest).recommended
    assert list(result_of(signs, honest, cost_bps=5).models[0].failures) == ["costs"]


def test_a_market_timer_is_charged_for_the_portfolio_that_it_would_hold():
    world = World(replace(STOCKS, dates=400), 0)
    market = world.timeline.moment_means(world.news)[world.step]
    timer = [world.model("m", 0, 0.5 * market + world.noise(1) + 0.1 * world.noise(0))]
    cheap, dear = (result_of(world, timer, cost, measure="timing") for cost in (2, 100))
    assert (advice(cheap)[:6], cheap.models[0].warnings) == ("Use m.", [])
    assert (advice(dear)[:11], dear.models[0].warnings) == ("Don't use m", ["unprofitable"])


def test_a_blend_with_a_higher_ic_is_not_advised_once_its_trading_costs_more():
    world = World(replace(STOCKS, dates=600), 0)
    slow = np.repeat(world.random.standard_normal((30, 30)), 20, axis=0).ravel()
    fast = [world.noise(0), world.noise(0)]
    returns = world.panel.returns + 0.002 * slow + 0.0016 * sum(fast)
    world.panel = replace(world.panel, returns=returns, directions=np.sign(returns).astype(np.int8))
    models = [world.model(f"m{number}", 0, signal) for number, signal in enumerate([slow, *fast])]
    assert "Consider an equal blend" in advice(result_of(world, models))
    dear = result_of(world, models, 15)
    assert dear.blend.record.costs.net_sharpe.lo > 0
    assert "blend" not in advice(dear)


def test_a_residual_edge_is_corrected_for_the_number_of_models():
    world = World(replace(STOCKS, dates=60), 0)
    own = sector_parts(world)[2]
    factor = 0.3 * own + world.noise(0)
    adds = world.model("adds", 0, factor + 0.1 * own + world.noise(0) / 2)
    copies = [world.model(f"m{number}", 0, factor + world.noise(0) / 2) for number in range(5)]
    alone, among = (result_of(world, models, 0, {"f": factor}) for models in ([adds], [adds, *copies]))
    p_values = [next(m.analysis.residual.p for m in each.models if m.model == "adds") for each in (alone, among)]
    assert p_values[1] / p_values[0] == pytest.approx(6)
    refusals = next_steps(result_of(world, copies, 0, {"f": factor}))
    assert [step[:9] for step in refusals[:2]] == ["Don't use"] * 2
    assert all(f"m{number}" in " ".join(refusals) for number in range(5))


@pytest.mark.parametrize(("boldness", "is_used"), [(0.3, True), (3, False)])
def test_overconfident_probabilities_are_not_recommended(boldness, is_used):
    world = World(Design(dates=800, returns=False, named=False), 0)
    stated = ndtr(boldness * world.honest(0.3))
    result = result_of(world, [world.model("m", 0, 2 * stated - 1, probability=stated)])
    assert advice(result).startswith("Use m.") == is_used
    assert ("worse than the base rate" in result.verdict) != is_used
    assert "Base rate's (95%)" in analysis_tables.probabilities(result)[0].lines[0]


def test_a_confidence_that_is_no_probability_only_gets_a_remark():
    world = World(Design(dates=800, named=False), 0)
    direction = np.sign(world.honest(0.3))
    result = result_of(world, [world.model("m", 0, 0.9 * direction, probability=0.5 + 0.4 * direction)])
    assert advice(result).startswith("Use m.")
    assert "Don't read its confidence as a probability" in advice(result)


def test_the_market_s_sharpe_ratio_is_not_a_bull_s_own():
    world = World(Design(dates=800, drift=0.2, named=False), 0)
    assert "is mostly the market's" in advice(result_of(world, [world.model("m", 0, 3 + world.honest(0.2))]))
    assert "market's" not in advice(result_of(world, [world.model("m", 0, world.honest(0.2))]))


def test_an_edge_in_the_overnight_gap_is_untradable():
    world, gap, session = world_with_a_gap(STOCKS, 0)
    models = [
        world.model("gap", 0, foreseeing(world, gap, 0.4)),
        world.model("day", 0, foreseeing(world, session, 0.1)),
    ]
    assert result_of(world, models).recommended.model == "gap"
    result = result_of(world, models, tradable=session)
    assert "untradable" in result.line_of("gap").warnings
    assert "but shows no edge at prices that could be traded" in result.verdict
    table = summary(result).set_index("model")
    assert table["recommended"].to_dict() == {"gap": False, "day": True}
    assert table.loc["gap", "failed_checks"].startswith("tradable") and table.loc["day", "failed_checks"] == ""
    assert table.loc["gap", "tradable_ic_lo"] < 0 < table.loc["day", "tradable_ic_lo"]
    by_date = pd.DataFrame({"signal": models[1].backtest.signal, "session": session}).groupby(world.step)
    spearman = by_date.apply(lambda day: day["signal"].corr(day["session"], "spearman")).mean()
    assert table.loc["day", "tradable_ic"] == pytest.approx(spearman)


@pytest.mark.slow
def test_how_often_a_gap_and_an_even_edge_are_recommended():
    gap, even = (
        pd.DataFrame(edge_in(part, ic, seed) for seed in range(40)) for part, ic in (("gap", 0.07), ("day", 0.03))
    )
    assert gap["edge shown"].mean() >= 0.9
    assert gap["recommended"].mean() <= 0.05 and even["recommended"].mean() >= 0.9


def test_only_the_rows_with_a_tradable_return_count_for_it():
    world, gap, session = world_with_a_gap(STOCKS, 0)
    known = (world.step >= 120) & (world.subject < 20)
    model = world.model("m", 0, foreseeing(world, gap, 0.4))
    found = result_of(world, [model], tradable=np.where(known, session, np.nan)).models[0]
    by_date = pd.DataFrame({"signal": model.backtest.signal, "session": session})[known].groupby(world.step[known])
    spearman = by_date.apply(lambda day: day["signal"].corr(day["session"], "spearman")).mean()
    assert found.analysis.tradable.ic.value == pytest.approx(spearman)
    assert found.checks["tradable"].has_failed and "Only 27% of its clean rows" in found.checks["tradable"].sentence
    few = np.where(world.step >= 195, world.panel.returns, np.nan)
    weak = result_of(world, [world.model("m", 0, foreseeing(world, session, 0.07))], tradable=few).models[0]
    assert weak.recommended and weak.checks["tradable"].outcome == "could not be made"


def test_the_table_of_entries_gives_the_edge_at_each():
    world, gap, session = world_with_a_gap(STOCKS, 0)
    next_returns = pd.Series(world.panel.returns).groupby(world.subject).shift(-1)
    signal = foreseeing(world, gap, 0.4) + foreseeing(world, next_returns.fillna(0).to_numpy(), 0.5)
    known = world.step >= 100

    def table(tradable):
        [found] = check_tables.entries(result_of(world, [world.model("m", 0, signal)], 10, tradable=tradable))
        return dict(zip(*found.lines, strict=True)), found.note

    def figure(cell):
        return float(cell.split()[0].replace("−", "-"))

    def spearman(returns, rows):
        dates = pd.DataFrame({"signal": signal, "return": returns})[rows].groupby(world.step[rows])
        ics = dates.apply(lambda date: date["signal"].corr(date["return"], "spearman"))
        return pytest.approx(ics.mean(), abs=0.001)

    cells, note = table(np.where(known, session, np.nan))
    assert figure(cells["IC at the stated entry"]) == spearman(world.panel.returns, known)
    assert figure(cells["IC at the next open"]) == spearman(session, known)
    assert figure(cells["IC a step late"]) == spearman(next_returns, next_returns.notna().to_numpy())
    assert figure(cells["Sharpe at the stated entry"]) > 1 > figure(cells["Sharpe at the next open"])
    assert cells["Known on"] == "3,000 rows (50%)" and "where tradable_return starts" in note

    cells, note = table(None)
    assert list(cells) == ["Model", "IC at the stated entry", "IC a step late"]
    assert figure(cells["IC at the stated entry"]) == spearman(world.panel.returns, world.step >= 0)
    assert "The rows have no tradable_return" in note


def test_the_tradable_and_the_residual_edge_allow_for_past_trials():
    world, gap, session = world_with_a_gap(STOCKS, 0)
    entries = {"m": world.model("m", 0, foreseeing(world, gap, 0.4) + foreseeing(world, session, 0.08))}
    columns, subjects = pd.DataFrame({"f": gap}), pd.Series(world.subject).astype(str)
    alone = result_of(world, list(entries.values()), columns=columns, tradable=session)
    searched = replace(alone, leaderboard=replace(alone.leaderboard, trials=100_000))
    first, second = (with_analysis(each, entries, subjects, columns, None, session) for each in (alone, searched))
    first, second = first.models[0].analysis, second.models[0].analysis
    assert first.tradable.shows_edge and not second.tradable.shows_edge
    assert second.residual.p == pytest.approx(min(100_000 * first.residual.p, 1))


def test_costs_are_charged_at_the_prices_that_could_be_traded():
    world, gap, session = world_with_a_gap(STOCKS, 0)
    models = [world.model("m", 0, foreseeing(world, gap, 0.4) + foreseeing(world, session, 0.12))]
    analysis = result_of(world, models, tradable=session).models[0].analysis
    cost = 1.2 * analysis.tradable.costs.breakeven_bps.value
    assert result_of(world, models, cost).recommended
    model = result_of(world, models, cost, tradable=session).models[0]
    assert (list(model.failures), model.warnings) == (["costs"], ["unprofitable", "untradable"])


def test_a_sharpe_ratio_above_five_needs_a_live_edge():
    world = World(replace(STOCKS, days_apart=1), 0)
    result = result_of(world, [world.model("m", 0, foreseeing(world, world.news, 0.1))])
    model = result.models[0]
    assert (model.rank, model.recommended, model.warnings) == (1, False, ["needs-live-test"])
    assert advice(result).startswith("Test m live before using it")
    for lowest, is_used in ((-0.01, False), (0.01, True)):
        live = LiveRecord(LiveCounts(), rows=900, dates=30, ic=Interval(0.1, lowest, 0.2))
        again = with_advice(replace(result, models=[replace(model, checks={}, warnings=[], live=live)]))
        assert advice(again).startswith("Use m.") == is_used
        assert ("needs-live-test" in again.models[0].warnings) != is_used


def test_a_profit_that_has_faded_is_refused_though_the_ic_is_above_zero():
    world = World(STOCKS, 0)
    signal = foreseeing(world, world.news, 0.12)
    assert result_of(world, [world.model("m", 0, signal)], cost_bps=4).recommended
    world.panel = replace(world.panel, returns=world.panel.returns * np.where(world.step < 100, 1.5, 0.2))
    model = result_of(world, [world.model("m", 0, signal)], cost_bps=4).models[0]
    assert list(model.failures) == ["steadiness"]
    years = [year.net_return.value for year in model.analysis.profit.years]
    assert np.mean(years) == pytest.approx(model.analysis.costs.net_return.value, rel=0.1)


def test_a_leader_whose_answers_ended_gives_way_to_a_current_model():
    world = World(STOCKS, 0)
    retired = world.model("retired", 0, np.where(world.step < 120, foreseeing(world, world.news, 0.22), np.nan))
    result = result_of(world, [retired, world.model("current", 0, foreseeing(world, world.news, 0.08))])
    assert result.leaderboard.places[1].beaten_by == ["retired"]
    use, refusal = next_steps(result)[:2]
    assert use.startswith("Use current.") and refusal.startswith("Bring retired up to date before using it")


def test_a_wait_of_centuries_is_not_quoted():
    world = World(STOCKS, 0)
    signal = foreseeing(world, world.news, 0.1)
    result = result_of(world, [world.model(name, 0, signal + 0.3 * world.noise(0)) for name in "ab"])
    assert "may be as good" in advice(result) and "more clean dates" not in advice(result)
    soon = replace(result, leaderboard=replace(result.leaderboard, dates_to_separate=60))
    assert "About 60 more clean dates" in advice(soon)


def test_with_no_ranking_the_verdict_says_who_remembers():
    world = World(Design(dates=150), 0)
    cheats = [world.model(f"cheat{n}", 148, world.honest(0), world.panel.returns * 50) for n in range(4)]
    honest = world.model("honest", 148, world.honest(0))
    result = result_of(world, [*cheats, honest])
    assert result.verdict.startswith("4 of these 5 models remember outcomes, and no model can be ranked until")
    assert next_steps(result)[0].startswith("cheat0, cheat1, cheat2 and cheat3 remember outcomes")
    assert result_of(world, [honest]).verdict.startswith("Too few rows to tell")


def test_a_blend_is_not_scored_on_the_dates_of_a_race():
    world = World(STOCKS, 0)
    raced = world.step % 2 == 0
    finalists = [world.model(name, 0, world.noise(0)) for name in "ab"]
    loser = replace(world.model("c", 0, np.where(raced, world.noise(0), np.nan)), eliminated="it lost")
    alone, after_a_race = (result_of(world, models).blend for models in (finalists, [*finalists, loser]))
    assert after_a_race.record.rows == pytest.approx(alone.record.rows / 2, rel=0.02)


def test_an_audit_of_a_winner_that_loses_money_and_of_a_sector_bet(tmp_path):
    world = World(STOCKS, 0)
    sectors, between, own = sector_parts(world)
    rows = pd.DataFrame({"date": world.timeline.dates, "subject": world.subject, "return": world.panel.returns})
    signals = {"winner": 0.1 * own + world.noise(0), "sector_only": between + world.noise(0) / 2}
    answers = pd.concat(rows.assign(sector=sectors, model=name, signal=signal) for name, signal in signals.items())
    table = audit(answers, dt.date(1999, 12, 31), tmp_path, cost_bps=15, groups="sector").set_index("model")
    winner, sector_only = table.loc["winner"], table.loc["sector_only"]
    assert "unprofitable" in winner["warnings"]
    assert winner["sharpe"] < 0 < winner["gross_sharpe"]
    assert 0 < winner["breakeven_bps"] < 15
    assert (
        sector_only["residual_ic_lo"] < 0 < winner["residual_ic_lo"] < winner["residual_ic"] < winner["residual_ic_hi"]
    )
    text = (tmp_path / "top3.md").read_text()
    assert "Don't use winner as it is" in text and "Don't use sector_only as it is" in text
    assert "Use " not in text


def test_a_profit_by_day_that_the_nights_take_back_is_no_reason_to_use_a_model():
    world, _, session = world_with_a_gap(STOCKS, 0)
    signal = foreseeing(world, session, 0.1)
    # The nights take back about half of it, and the costs more than the rest.
    world.panel = replace(world.panel, returns=session - 0.0006 * signal)
    model = result_of(world, [world.model("m", 0, signal)], tradable=session, cost_bps=8).models[0]
    assert model.has_edge and model.analysis.tradable.costs.net_return.value > 0 > model.analysis.costs.net_return.value
    assert model.checks["costs"].has_failed


def test_a_factor_that_is_blank_on_the_clean_rows_is_no_pass():
    world, _, session = world_with_a_gap(STOCKS, 0)
    signal = foreseeing(world, session, 0.1)
    columns = {"value": np.where(world.step < 50, signal, np.nan), "size": world.noise()}
    found = result_of(world, [world.model("m", 50, signal)], columns=columns).models[0].checks["factors"]
    assert found.has_failed and "values of value are blank" in found.sentence
