"""The paths of a GPU, with the CPU standing in for each device."""

import gc
import subprocess
import sys
import weakref

import accelerate
import numpy as np
import pytest
import torch

from recall_pipeline import ModelError, open_model
from recall_pipeline.backends.local import devices, lazy_scorer, precision
from recall_pipeline.backends.local.cache_format import Scored, ScoringRequest, stored_run_settings
from recall_pipeline.backends.local.checkpoint import Checkpoint
from recall_pipeline.backends.local.loading import load_for_scoring, load_network
from recall_pipeline.backends.local.scoring import lm_head
from recall_pipeline.backends.local.scoring.scorer import Scorer
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import Stopped
from recall_pipeline_tests.backends.local.tiny_models import (
    GROUPED,
    open_folder,
    predictions,
    save_model,
    shared_tokenizer,
)
from recall_pipeline_tests.support.common import TINY

slow = pytest.mark.slow
GIB = 2**30
PROMPTS = [f"Say where the price went. In week {n}, {n * n % 17} orders came and it went" for n in range(16)]
REQUEST = ScoringRequest(("up", "down"), True)
HOLD = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"


@pytest.fixture
def install(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(devices, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(lazy_scorer, "IDLE_SECONDS", 0.0)

    def with_sizes(*sizes):
        made = [
            devices.Device(
                f"{tmp_path} {n}", torch.device("cpu", n), int(size * GIB), lambda size=size: int(size * GIB)
            )
            for n, size in enumerate(sizes)
        ]
        monkeypatch.setattr(devices, "find_devices", lambda: made)
        return made

    return with_sizes


def scores(network):
    found = dict(item for batch in Scorer(network, shared_tokenizer()).score(PROMPTS[:3], REQUEST) for item in batch)
    return np.concatenate([[*found[n].answer_logprobs, *found[n].statistics.ravel()] for n in range(3)])


def test_each_model_gets_a_device_of_its_own_and_a_large_one_several(install):
    present = install(24, 24, 24, 24)
    small, other, large = (devices.reserve(present, size * GIB, "m", Waiter()) for size in (1, 1, 30))
    assert [small.placement, other.placement] == [{"device_map": {"": device.torch_device}} for device in present[:2]]
    assert (large.placement["device_map"], list(large.placement["max_memory"])) == ("auto", [2, 3])
    with pytest.raises(ModelError, match=r"needs 100\.0 GiB, and the GPUs have 96\.0"):
        devices.reserve(present, 100 * GIB, "m", Waiter())


def test_a_device_that_another_process_has_is_waited_for_until_it_dies(install):
    present = install(24)
    devices.reserve(present, GIB, "m", Waiter()).release()
    arguments = [sys.executable, "-c", HOLD, present[0].path("lock")]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(Stopped):
            devices.reserve(present, GIB, "m", Waiter(lambda: True))
        holder.kill()
    assert list(devices.reserve(present, GIB, "m", Waiter()).devices) == present


@slow
@pytest.mark.parametrize(("gib", "stays"), [(3, False), (8, True)])
def test_an_idle_model_leaves_its_device_unless_there_is_room_for_both(install, tmp_path, gib, stays):
    (device,) = install(gib)
    save_model(tmp_path / "m")
    first, second = (open_folder(tmp_path / "m", tmp_path / name, precision="float32") for name in "ab")
    first.fetch([Ask(["a"])])
    scorer = weakref.ref(first._lazy_scorer._loaded[0])
    second.fetch([Ask(["a"])])
    assert (scorer() is not None) == stays
    first.close()
    del second
    gc.collect()
    assert scorer() is None and not devices._lock(device.path("lock")).is_locked


@slow
def test_auto_keeps_a_model_that_bfloat16_ruins_out_of_it_and_keeps_its_choice(install, tmp_path):
    install(24)
    model = open_model(TINY, cache=tmp_path)
    model.fetch([Ask(PROMPTS)])
    chosen = stored_run_settings(model._cache).precision
    assert chosen != "bfloat16"
    install()
    again = open_model(TINY, cache=tmp_path)
    again.fetch([Ask(["new"])])
    assert again._lazy_scorer._loaded[1].precision == chosen


@slow
@pytest.mark.parametrize(("count", "is_exact"), [(16, False), (3, True)])
def test_auto_takes_16_bits_where_a_sample_shows_that_they_agree(install, tmp_path, count, is_exact):
    install(24)
    save_model(tmp_path / "m", dtype=torch.bfloat16, **GROUPED | {"initializer_range": 0.1})
    model = open_folder(tmp_path / "m")
    model.fetch([Ask(PROMPTS[:count])])
    assert (stored_run_settings(model._cache).precision == "float32") == is_exact


def test_agreement_needs_both_the_features_and_the_order_of_signals():
    draw = np.random.default_rng(0)
    exact = [Scored([draw.normal(), 0], statistics=draw.uniform(1, 9, (20, 3)) * [-1, -1, 1]) for _ in range(40)]
    for shift, agrees in ((0.001, True), (0.1, False)):
        shifted = [each._replace(statistics=each.statistics + np.array([shift, 0, 0])) for each in exact]
        assert precision.agrees(exact, shifted) == agrees
    coarse = [each._replace(answer_logprobs=[round(each.answer_logprobs[0]), 0]) for each in exact]
    assert not precision.agrees(exact, coarse)


@slow
@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_16_bit_weights_upcast_on_use_give_float32s_results(tmp_path, kind):
    save_model(tmp_path, kind, dtype=torch.bfloat16, **GROUPED | {"hidden_size": 16})
    narrow = load_for_scoring(Checkpoint(tmp_path), "float32", {}, upcast=True)
    assert {parameter.dtype for parameter in narrow.parameters()} == {torch.bfloat16}
    assert scores(narrow) == pytest.approx(scores(load_for_scoring(Checkpoint(tmp_path), "float32", {})), abs=1e-3)


@slow
@pytest.mark.parametrize("kind", ["llama", "granite"])
def test_answer_logits_are_not_rounded_to_16_bits(tmp_path, kind):
    network = save_model(tmp_path / "m", kind, dtype=torch.bfloat16, **GROUPED | {"logits_scaling": 0.5})
    (prediction,) = predictions(open_folder(tmp_path / "m", precision="bfloat16"), Ask(["It went"]))
    ids = shared_tokenizer()("<|endoftext|>It went up down", return_tensors="pt")["input_ids"]
    hidden = network.model(ids[:, :-2]).last_hidden_state[0, -1].float()
    up, down = network.lm_head.weight[ids[0, -2:]].float() @ hidden * (2 if kind == "granite" else 1)
    assert np.log(prediction.probability / (1 - prediction.probability)) == pytest.approx((up - down).item(), abs=1e-4)


@slow
def test_the_hooks_that_join_several_devices_change_nothing(tmp_path):
    save_model(tmp_path)
    expected = scores(load_network(Checkpoint(tmp_path), "float32", {}))
    network = load_network(Checkpoint(tmp_path), "float32", {"device_map": {"": "cpu"}})
    places = dict.fromkeys(["model.embed_tokens", "model.layers", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    accelerate.dispatch_model(network, places, force_hooks=True, skip_keys=network._skip_keys_device_placement)
    assert scores(network) == pytest.approx(expected, abs=1e-4)


@slow
@pytest.mark.parametrize("backend", ["eager", "no such compiler"])
def test_the_fused_pass_and_its_absence_change_nothing(tmp_path, monkeypatch, backend):
    network, real = save_model(tmp_path), torch.compile
    expected, compiled = scores(network), []
    monkeypatch.setitem(lm_head.ROWS_BEFORE_FUSING, "cpu", 0)

    def traced(function, **options):
        compiled.append(function)
        return real(function, **options, backend=backend, fullgraph=True)

    monkeypatch.setattr(torch, "compile", traced)
    assert scores(network) == pytest.approx(expected, abs=1e-4) and compiled == [lm_head.tile_sums]


@slow
def test_no_tensor_is_float64_which_mps_lacks(tmp_path):
    network, seen = save_model(tmp_path), set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            seen.add(result.dtype if isinstance(result, torch.Tensor) else None)
            return result

    with Watch():
        scores(network)
    assert torch.float32 in seen and torch.float64 not in seen
