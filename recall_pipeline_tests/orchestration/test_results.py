"""What whole studies find, through the real assets, on stand-ins whose truth is known."""

import json
import re

import pandas as pd
import pytest

from recall_pipeline import EvalRow, Guard, InputError, build_baseline, open_model, train
from recall_pipeline_tests.support.common import CUTOFF, cheat, hosted_study, listed, records_of, results_of, skilled
from recall_pipeline_tests.support.stand_in import Pretender, coin
from recall_pipeline_tests.support.studies import made_up_rows

ROWS = made_up_rows(400)
PRICED = [{**row, "return": row["target_direction"] * (1 + n * 7 % 11) / 400} for n, row in enumerate(ROWS)]
LATE = "2021-10-31"  # Exposes 200 rows.


def recalling(rows, until, say=lambda row: row["target_direction"], otherwise=lambda prompt: coin("liar", prompt)):
    known = {row["date"]: say(row) for row in rows if row["date"] <= until}

    def answer(prompt):
        date = re.search(r"after (\d{4}-\d\d-\d\d), S0 went", prompt)
        return known.get(date[1], "I don't know.") if date else otherwise(prompt)

    return answer


def test_the_cheat_tops_the_backtest_and_is_caught(tmp_path, server):
    drifter = Pretender(remembers={row["prompt"] for row in ROWS[:200]}.__contains__, echo="B")
    server.models = {"cheat": cheat(ROWS, LATE), "honest": skilled(ROWS, 0.4), "drifter": drifter}
    study = hosted_study(tmp_path, server, PRICED, models=listed(cheat=LATE, honest=LATE, drifter=LATE))
    result, found = results_of(study, "--fail-on", "contaminated", code=3)
    assert result.verdict.startswith("honest beats the baseline with an IC of")
    # With no recall, 200 rows a side are too few to rule out the inflation that `no sign` asks for.
    assert {name: model.memory.verdict for name, model in found.items()} == {
        "honest": "untested",
        "cheat": "remembers",
        "drifter": "untested",
    }
    caught = found["cheat"]
    assert caught.memory.inflation.points.lo < 0.25 < caught.memory.inflation.points.hi
    assert caught.memory.inflation.ic.excess.lo > 0 < caught.memory.inflation.sharpe.excess.lo
    assert caught.discounted.ic.value < caught.all_rows.ic.value
    assert re.search(
        r"- Use honest\..*\n- cheat remembers outcomes.* Sharpe \S+ in the whole backtest, \S+ on clean rows",
        (tmp_path / "out" / "top3.md").read_text(),
    )

    records = records_of(tmp_path, "cheat")
    right, weights = records["direction"] == records["target_direction"], 1 - records["p_memorized"]
    assert records["signal"].tolist() == pytest.approx((0.65 * records["direction"]).tolist())
    assert records["penalized_confidence"].tolist() == pytest.approx((0.65 * weights).tolist())
    assert caught.memguard_acc == pytest.approx((right * weights).sum() / weights.sum())
    # A perfect AUC with no link to being right discounts nothing.
    assert (found["drifter"].assessment.holdout_auc, found["drifter"].memguard_acc) == (1, None)
    assert records_of(tmp_path, "drifter")[["p_memorized", "penalized_confidence"]].count().tolist() == [400, 0]

    remembered, new = Guard.load(tmp_path / "out", "cheat").score([ROWS[0]["prompt"], ROWS[-1]["prompt"] + " then"])
    assert remembered.penalized_confidence == pytest.approx(0.65 * (1 - remembered.p_memorized))
    assert remembered.p_memorized > 0.7 > 0.5 > new.p_memorized
    (doubted,) = Guard.load(tmp_path / "out", "drifter").score("Anything")
    assert (doubted.direction, doubted.penalized_confidence) == (coin("drifter", "Anything"), None)
    assert "not trusted" in doubted.reason
    with pytest.raises(InputError, match="no finished results"):
        Guard.load(tmp_path / "out", "nobody")


@pytest.mark.slow
def test_a_cutoff_declared_early_is_moved_and_the_baseline_follows(tmp_path, server):
    server.models = {"liar": Pretender(recalling(ROWS, LATE)), "m": Pretender()}
    result, found = results_of(hosted_study(tmp_path, server, ROWS, recall={"max_rows": 200}))
    moved = found["liar"].memory
    assert "2021-09-15" < str(moved.end.date) < "2021-12-15"
    assert (moved.cutoff - moved.end.date).days >= 365
    places = {place.model: place for place in result.leaderboard.places}
    assert (places["m"].rows, str(found["m"].memory.cutoff)) == (296, CUTOFF)
    assert places["liar"].first > moved.cutoff
    assert Guard.load(tmp_path / "out", "liar").baseline.n_valid == places["liar"].rows < 160
    assert f"declared cutoff of {CUTOFF} is moved" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_a_new_release_has_a_verdict_and_a_provisional_place_on_its_first_day(tmp_path, server):
    def by_name(prompt):
        choice = re.search(r"Case (\d+).*A\) (\d+)", prompt, re.S)
        return "AB"[not ROWS[int(choice[1])]["date"].startswith(choice[2])] if choice else coin("", prompt)

    def in_percent(row):
        return f"{100 * row['return']:+.2f}%"

    server.models = {
        "new": Pretender(recalling(PRICED, "2026-01-01", in_percent, lambda prompt: "A" if "A) " in prompt else 1)),
        "seer": Pretender(by_name),
    }
    rows = [{**row, "prompt": f"S0, {row['date']}. {row['prompt']}"} for row in PRICED]
    settings = {"models": listed(new="2026-01-01", seer="2026-01-01"), "recall": {"max_rows": 60}, "masked": {}}
    result, found = results_of(hosted_study(tmp_path, server, rows, **settings), "--fail-on", "contaminated", code=3)
    assert (found["new"].status, found["new"].memory.verdict, found["new"].memory.end) == ("waiting", "remembers", None)
    assert not any(seen.prompt.startswith("S0") for seen in server.seen)
    assert sum(seen.body["model"] == "new" for seen in server.seen) == 4 + 60 + 400 + 40
    assert (result.leaderboard, [place.model for place in result.provisional.places]) == (None, ["new"])
    assert found["seer"].memory.mask.leaks == ["it can pick the year from the masked prompt"]
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["masked_ic"].notna().tolist() == [True, False]


@pytest.mark.slow
def test_who_is_ranked_and_who_is_not(tmp_path, server):
    server.models = {name: Pretender() for name in ("m", "old", "new", "patchy", "searcher")}
    server.models |= {"mute": Pretender(logprobs=None), "rambler": Pretender(lambda prompt: "Lovely weather.")}

    def odd_replies(seen):
        cited = {"annotations": [{"type": "url_citation"}]} if seen.body["model"] == "searcher" else {}
        if seen.body["model"] in ("patchy", "searcher") and "messages" in seen.body and seen.prompt.startswith("Case"):
            return 200, {"choices": [{"message": {"content": "Up", **cited}}]}, {}
        return None

    server.fault = odd_replies
    models = listed(
        m=CUTOFF, mute=CUTOFF, rambler=LATE, patchy=CUTOFF, searcher=LATE, old="2010-01-01", new="2025-07-01"
    )
    result, found = results_of(hosted_study(tmp_path, server, ROWS, models=models))
    assert {model.model for model in result.ranked} == {"m", "mute", "old", "patchy"}
    rows = {place.model: place.rows for place in result.leaderboard.places}
    assert rows == {"m": 296, "mute": 296, "patchy": 296, "old": 400}
    assert "no usable logprobs" in found["mute"].assessment.no_calibrator
    assert "no row is exposed" in found["old"].assessment.no_calibrator
    assert found["mute"].warnings == ["not-better-than-baseline", "untested"]
    assert found["old"].warnings == ["not-better-than-baseline"]
    assert "parse-unreliable" in found["rambler"].warnings
    assert "cite the web" in found["searcher"].reason
    assert "uncalibrated" in found["patchy"].warnings
    assert "patchy (constant)" in (tmp_path / "out" / "top3.md").read_text()
    assert (found["new"].status, found["new"].warnings) == ("waiting", ["untested"])
    assert sum(seen.body["model"] == "new" for seen in server.seen) == 4  # Only its probe.
    assert records_of(tmp_path, "rambler")["direction"].isna().all()
    assert all(records_of(tmp_path, name)["problem"].notna().all() for name in ("rambler", "patchy"))


def test_the_report_is_written_when_no_model_can_be_ranked(tmp_path, server):
    server.models = {"m": Pretender(lambda prompt: "Lovely weather.")}
    result, _ = results_of(hosted_study(tmp_path, server, ROWS[:170]))
    assert result.verdict == "No model can be ranked."
    assert result.verdict in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_yes_and_no_with_stated_probabilities_and_a_model_listed_twice(tmp_path, server):
    rows = [{**row, "target_direction": "yes" if row["target_direction"] > 0 else "No"} for row in ROWS[:200]]
    truth = {f"Think. {row['prompt']}": row["target_direction"] == "yes" for row in rows}
    server.models["m"] = Pretender(
        lambda prompt: f"Probability: {({True: 0.8, False: 0.2}).get(truth.get(prompt), 0.4)}"
    )
    models = [*listed(m=CUTOFF), {**listed(coaxed=CUTOFF)[0], "name": "m", "prompt_template": "Think. {prompt}"}]
    result, found = results_of(hosted_study(tmp_path, server, rows, models=models, rank_by="brier"))
    assert result.verdict.startswith("coaxed beats the baseline with a Brier score of 0.040")
    assert 0.22 < found["m"].brier < 0.3
    guard = Guard.load(tmp_path / "out", "coaxed")
    for outcome, signal in (("yes", 0.6), ("No", -0.6)):
        prompt = next(row["prompt"] for row in rows if row["target_direction"] == outcome)
        assert guard.score(prompt)[0].signal == pytest.approx(signal)


@pytest.mark.slow
def test_own_corpora_give_what_the_library_gives(tmp_path, server):
    server.models = {"m": Pretender(remembers=lambda prompt: "old" in prompt, echo="B"), "ref": Pretender(echo="B")}
    old, new = ([f"An {age} case, number {n}" for n in range(60)] for age in ("old", "odd"))
    for name, prompts in (("old.jsonl", old), ("new.jsonl", new)):
        (tmp_path / name).write_text("\n".join(json.dumps({"prompt": prompt}) for prompt in prompts))
    undated = [{"_cutoff_date": "2024-01-01"}, *({**row, "date": None} for row in ROWS[:40])]
    corpora = {"is_memorized": "old.jsonl", "oos_control": "new.jsonl", "reference": "ref"}
    _, found = results_of(hosted_study(tmp_path, server, undated, masked={}, **corpora))

    model, reference = (open_model(name, "lab", cache=tmp_path, **server.provider()) for name in ("m", "ref"))
    baseline = build_baseline(model, map(EvalRow, new), reference)
    calibrator = train(model, map(EvalRow, old), map(EvalRow, new), baseline, reference)
    stored = Guard.load(tmp_path / "out", "m")
    assert stored.baseline == baseline
    assert stored.calibrator.classifier.coef_ == pytest.approx(calibrator.classifier.coef_)
    assert (found["m"].clean_rows, found["m"].status) == (40, "ranked")


@pytest.mark.slow
def test_a_failed_reference_costs_only_ref_delta_and_is_tried_again(tmp_path, server):
    study = hosted_study(tmp_path, server, ROWS[:170], models=listed(m=CUTOFF, ref=CUTOFF), reference="ref")
    assert "the reference failed" in results_of(study, code=1)[1]["m"].assessment.reference
    server.models["ref"] = Pretender()
    results_of(study)
    assert records_of(tmp_path, "m")["ref_delta"].notna().all()


def test_a_few_exposed_rows_on_one_date_still_give_a_result(tmp_path, server):
    _, found = results_of(hosted_study(tmp_path, server, made_up_rows(120, 12), models=listed(m="2018-01-05")))
    assert found["m"].rank == 1
    assert records_of(tmp_path, "m")["p_memorized"].notna().all()
