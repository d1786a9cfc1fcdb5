"""The shipped registry: dates that were too early, names whose weights change, and models that it must know."""

import datetime as dt
from pathlib import Path

import pandas as pd
import pytest

from recall_pipeline.cli.main import main
from recall_pipeline.errors import NoCutoff
from recall_pipeline.study.cutoffs import is_moving, known_cutoff, registry
from recall_pipeline.study.discovered import Discovery
from recall_pipeline.study.models import resolve_models, settle_cutoff
from recall_pipeline.study.settings import Settings

TODAY = dt.date(2026, 12, 20)


def study(entry, discoveries=()):
    providers = {"lab": {"base_url": "http://127.0.0.1:1/v1"}}
    settings = Settings.model_validate({"rows": "", "models": [{"provider": "lab", **entry}], "providers": providers})
    return resolve_models(Path("study.toml"), settings, discoveries), settings


@pytest.mark.parametrize(
    ("name", "day"),
    [
        ("x-ai/grok-4.6", "2026-06-30"),
        ("gpt-5.6", "2026-07-09"),
        ("gpt-6-astra", "2026-09-04"),
        ("mistralai/Magistral-Small-2509", "2025-09-18"),
        ("HuggingFaceTB/SmolLM3-3B", "2025-07-08"),
        ("allenai/OLMo-2-1124-7B", "2024-11-26"),
        ("allenai/Olmo-3-7B-Instruct", "2025-11-30"),
        ("ibm-granite/granite-3.3-8b-instruct", "2025-04-16"),
        ("google/gemma-2-2b-it", "2024-07-31"),
        ("google/gemma-3n-E4B-it", "2025-06-26"),
        ("google/gemma-4-E2B-it", "2026-04-02"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B", "2025-01-29"),
        ("Qwen/Qwen2.5-Coder-7B-Instruct", "2024-11-12"),
        ("Qwen/Qwen3.5-4B-Base", "2026-03-02"),
        ("LiquidAI/LFM2-1.2B", "2025-07-10"),
        ("claude-opus-5-6", "2026-12-21"),
        ("global.anthropic.claude-sonnet-5-6", "2026-12-21"),
        ("gemini-helium", "2026-12-18"),
        ("MiniMax-M4", "2026-12-06"),
        ("grok-3-mini", "2026-04-30"),
    ],
)
def test_a_date_is_no_earlier_than_its_source_says(name, day):
    assert known_cutoff(name).day >= dt.date.fromisoformat(day)


def test_no_name_has_two_entries_or_a_date_while_it_moves():
    patterns = [name for entry in registry() for name in (*entry["names"], *entry.get("redirected", ()))]
    assert len(patterns) == len(set(patterns))
    assert not [name for name in patterns if is_moving(name.replace("[.p]", "."))]


@pytest.mark.parametrize("name", ["deepseek-v4-pro", "deepseek/deepseek-v4-flash"])
def test_a_name_whose_weights_change_has_no_date_of_its_own(name):
    models, settings = study({"id": name}, [Discovery("deepseek-v4.1-flash", "lab", TODAY, TODAY)])
    assert list(models) == [name]
    with pytest.raises(NoCutoff, match="replaces the weights"):
        settle_cutoff(models[name], name, settings)
    assert settle_cutoff(models[name], "deepseek-v4-pro-0813", settings).cutoff == dt.date(2026, 8, 22)
    models, settings = study({"id": name, "cutoff": "2026-12"})
    assert "check it after each release" in settle_cutoff(models[name], name, settings).cutoff_basis


def test_old_answers_under_a_redirected_name_are_told_why_their_cutoff_is_late(tmp_path, capsys, caplog):
    days = pd.bdate_range("2025-07-01", periods=12)
    answers = pd.DataFrame(
        {"model": "gemini-2.5-flash", "date": days, "signal": [1, -1] * 6, "return": [0.01, 0.02, -0.01] * 4}
    )
    answers.to_csv(tmp_path / "a.csv", index=False)
    main(["audit", str(tmp_path / "a.csv"), "--out", str(tmp_path / "out")])
    assert "now leads to a newer model" in "".join(capsys.readouterr()) + caplog.text
    assert "newer model" in known_cutoff("gemini-2.5-flash").basis
    assert "newer model" not in known_cutoff("gemini-3.5-flash-lite").basis
