"""An answer is scored only on a return that starts after it."""

import numpy as np
import pytest

from recall_pipeline_tests.simulations.quote_readers import DAYS, SETTINGS, Setting, foreseer, quote_reader


def mean_ic(records):
    return np.mean([record.ic.value for record in records])


@pytest.mark.parametrize(
    "setting", [Setting("XNYS", True, False), Setting("XNYS", True, True), Setting("XASX", False, True)], ids=str
)
def test_reading_the_quote_earns_nothing(tmp_path, setting):
    records = quote_reader(tmp_path, setting, studies=5, seed=0)
    assert min(record.dates for record in records) >= DAYS
    assert abs(mean_ic(records)) < 0.05


def test_it_would_earn_much_on_its_own_rows_return(tmp_path):
    records = quote_reader(tmp_path, Setting("XNYS", True, False), studies=2, seed=0, sees_present=False)
    assert all(record.ic.lo > 0.3 for record in records)


def test_foreseeing_the_session_keeps_its_ic(tmp_path):
    records, true_ic = foreseer(tmp_path, Setting("XNYS", True, True), studies=2, seed=0)
    assert true_ic > 0.08
    assert mean_ic(records) == pytest.approx(true_ic, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS, ids=str)
def test_no_market_gives_a_reader_of_quotes_a_live_edge(tmp_path, setting):
    records = quote_reader(tmp_path, setting, studies=20, seed=1)
    assert sum(record.ic.lo > 0 for record in records) <= 1
    assert abs(mean_ic(records)) < 0.03
