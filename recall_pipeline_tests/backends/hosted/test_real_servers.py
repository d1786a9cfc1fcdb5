import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from huggingface_hub import snapshot_download

from recall_pipeline import ModelError, open_model
from recall_pipeline.backends.protocol import TOO_LONG, Ask
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.errors import BudgetExceeded
from recall_pipeline.study.cutoffs import known_cutoff
from recall_pipeline_tests.backends.hosted.gguf_writer import write_gguf
from recall_pipeline_tests.backends.hosted.hosted_support import answers, source_of
from recall_pipeline_tests.support.common import absent, command, files_holding, free_port, program, running, wait_until
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows, write_study

pytestmark = pytest.mark.slow
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# On a busy machine, threads that spin for each other are many times slower than one.
SMALL = ["-c", 512, "--threads", 1]
KEY = "real-server-test-key"
CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"


@contextmanager
def serving(weights, *arguments, port=None):
    folder, port = weights.parent, port or free_port()
    url = f"http://127.0.0.1:{port}/v1"
    with running([*arguments, "--model", weights, "--host", "127.0.0.1", "--port", port], folder / "log"):
        wait_until(lambda: requests.get(f"{url}/models", headers={"Authorization": f"Bearer {KEY}"}, timeout=5).ok)
        yield {"base_url": url, "requests_per_minute": 60_000, "max_concurrency": 1}


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    """SmolLM2's weights, with or without a BOS, each written once."""
    folder = tmp_path_factory.mktemp("gguf")

    def written(add_bos):
        path = folder / f"smol-{add_bos}.gguf"
        if not path.exists():
            write_gguf(Path(snapshot_download(SMOL, allow_patterns=["*.json", "*.safetensors"])), path, add_bos)
        return path

    yield written
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def llama_server(gguf):
    arguments = [program("llama-server"), "--alias", "smol", *SMALL, "--api-key", KEY, "--no-webui"]
    with serving(gguf(False), *arguments) as provider:
        yield provider | {"api_key_env": "LAB_KEY"}


@pytest.fixture(scope="module")
def ollama(gguf, tmp_path_factory):
    """Ollama, with SmolLM2 under the name "smol" and a context of 1,024 tokens."""
    folder, host = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    settings = {"HOME": str(folder), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    (folder / "Modelfile").write_text(
        f'FROM {gguf(False)}\nTEMPLATE """{CHATML}"""\nPARAMETER num_ctx 1024\nPARAMETER num_thread 1\n'
    )
    with running([program("ollama"), "serve"], folder / "log", env=os.environ | settings):
        wait_until(lambda: requests.get(f"http://{host}/v1/models", timeout=5).ok)
        subprocess.run(
            ["ollama", "create", "smol"], cwd=folder, env=os.environ | settings, check=True, capture_output=True
        )
        yield {"base_url": f"http://{host}/v1", "requests_per_minute": 60_000, "max_concurrency": 1}
    shutil.rmtree(folder)


def echo_server(weights):
    python = os.environ.get("TESTS_ECHO_PYTHON") or absent("llama-cpp-python (TESTS_ECHO_PYTHON)")
    small = ["--n_ctx", 512, "--n_threads", 1, "--n_threads_batch", 1]
    return serving(weights, python, "-m", "llama_cpp.server", "--model_alias", "smol", *small)


def test_a_study_on_llama_server(tmp_path, llama_server):
    model = {"id": "smol", "provider": "lab", "cutoff": "2018-02-20", "max_tokens": 6}
    limits = {"min_valid": 8, "min_clean_rows": 8, "recall": {"max_rows": 2}}
    study = write_study(tmp_path, made_up_rows(18), models=[model], providers={"lab": llama_server}, **limits)
    command("recall-pipeline", "run", study, cwd=tmp_path, LAB_KEY=KEY)
    records = pd.read_parquet(tmp_path / "out" / "records.parquet")
    assert set(records["evidence"]) == {"reply"}
    assert (records["loss"] > 0).all()
    assert records["p_memorized"].between(0, 1).all()
    assert not files_holding(tmp_path, KEY)


@pytest.mark.parametrize("served_by", ["llama_server", "ollama"])
def test_a_schema_makes_a_small_model_answer(tmp_path, request, monkeypatch, served_by):
    monkeypatch.setenv("LAB_KEY", KEY)
    model = open_backend(source_of(request.getfixturevalue(served_by), id="smol", max_tokens=32), tmp_path)
    found = answers(model, Ask([f"EUR/JPY closed at 124.{day}, then at 125.{day}. It went" for day in range(10, 14)]))
    assert "JSON schema" in model.abilities().detail
    assert all(each.signal is not None and each.content.lstrip().startswith("{") for each in found)


def test_ollama_s_truncation_of_prices_is_caught(tmp_path, ollama):
    prices = [" ".join(f"{1234.56 + day:.2f}" for day in range(count)) for count in (20, 140)]
    model = open_backend(source_of(ollama, id="smol", max_tokens=1, evidence="none"), tmp_path)
    assert [each.problem == TOO_LONG for each in answers(model, Ask(prices))] == [False, True]


@pytest.mark.skipif(
    "TESTS_LITELLM" not in os.environ, reason="set TESTS_LITELLM to the litellm program of litellm[proxy]"
)
def test_litellm_with_an_alias_that_leads_to_a_newer_model_and_is_then_swapped(tmp_path, server):
    """It is run by hand, since the proxy takes minutes to install and needs an environment of its own."""
    port = free_port()
    provider = {"base_url": f"http://127.0.0.1:{port}/v1", "requests_per_minute": 60_000, "api_key_env": "LAB_KEY"}
    server.models |= {"gpt-5.4": Pretender(), "gpt-4.1": Pretender()}
    models = [{"id": "openai/gpt-4o", "provider": "lab"}]

    def run(behind, rows):
        route = {"model": f"openai/{behind}", "api_base": server.url, "api_key": "none"}
        config = {"model_list": [{"model_name": "openai/gpt-4o", "litellm_params": route}]}
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        options = ["--config", tmp_path / "config.yaml", "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
        env = {"HOME": str(tmp_path), "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": f"sk-{KEY}"}
        study = write_study(tmp_path, made_up_rows(rows), models=models, providers={"lab": provider})
        with running([os.environ["TESTS_LITELLM"], *options], tmp_path / "log", env=env):
            wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/health/liveliness", timeout=5).ok)
            arguments = [sys.executable, "-m", "recall_pipeline", "run", study, "--out", tmp_path / "out"]
            return subprocess.run(arguments, env=os.environ | {"LAB_KEY": f"sk-{KEY}"}, capture_output=True, text=True)

    first = run("gpt-5.4", 10)
    assert first.returncode == 0, first.stderr
    [stored] = (tmp_path / "out").rglob("respondent.json")
    assert str(known_cutoff("gpt-5.4").day) in stored.read_text()
    second = run("gpt-4.1", 12)
    assert second.returncode != 0
    assert "as openai/gpt-4.1, but its stored replies came from openai/gpt-5.4" in second.stderr


def test_llama_server_s_refusals(tmp_path, llama_server, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "wrong")
    with pytest.raises(ModelError, match="refused the key"):
        open_model("smol", "lab", cache=tmp_path, **llama_server).abilities()
    monkeypatch.setenv("LAB_KEY", KEY)
    with pytest.raises(ModelError, match="answered as smol"):
        open_backend(source_of(llama_server, id="another", max_tokens=4), tmp_path).abilities()
    model, ask = open_backend(source_of(llama_server, id="smol", max_tokens=4), tmp_path), Ask(["word " * 900])
    assert "echo is ignored; reply logprobs: yes" in model.abilities().detail
    model.fetch([ask])
    assert next(model.read(ask)).problem == TOO_LONG


def test_max_usd_holds_by_llama_server_s_count_of_tokens(tmp_path, llama_server, monkeypatch):
    """A rare character is several tokens, so this prompt costs more than is quoted."""
    monkeypatch.setenv("LAB_KEY", KEY)
    model = {"id": "smol", "max_tokens": 4, "price": {"input": 1000, "output": 1000}}
    first, second = (Ask([f"{'龘' * 20} {number}"]) for number in (1, 2))
    unlimited = open_backend(source_of(llama_server, **model), tmp_path)
    cost = answers(unlimited, first)[0].cost_usd
    assert unlimited.quote([second]).usd < 0.99 * cost
    with pytest.raises(BudgetExceeded, match="may cost up to"):
        open_backend(source_of(llama_server | {"max_usd": 0.99 * cost}, **model), tmp_path).fetch([second])


def test_llama_server_restarted_with_another_model(tmp_path, gguf):
    port, ask = free_port(), Ask(["Sales rose. The shares went", "Sales fell. The shares went"])

    @contextmanager
    def loaded(alias):
        with serving(gguf(False), program("llama-server"), "--alias", alias, *SMALL, port=port) as provider:
            yield open_backend(source_of(provider, id="smol", max_tokens=4), tmp_path)

    with loaded("smol") as model:
        model.fetch([Ask(ask.prompts[:1])])
    with loaded("newer") as model, pytest.raises(ModelError, match=r"as newer.*from smol"):
        model.fetch([ask])
    assert [prediction.status for prediction in model.read(ask)] == ["replied", "missing"]
    with loaded("smol") as model:
        assert all(prediction.tokens for prediction in answers(model, ask))


def test_an_echo_server_scores_prompts_as_the_local_backend_does(tmp_path, gguf):
    ask = Ask(
        ["EUR/JPY closes to 2019-03-08: 124.57, 125.64. It went", "Factories reported thinner order books."], False
    )
    found = []
    with echo_server(gguf(add_bos=True)) as provider:
        for model in (
            open_backend(source_of(provider, id="smol", max_tokens=4), tmp_path),
            open_model(SMOL, cache=tmp_path),
        ):
            assert model.abilities().evidence == "prompt"
            model.fetch([ask])
            found.append([prediction.tokens for prediction in model.read(ask)])
    for served, local in zip(*found, strict=True):
        # This server gives no value for a prompt's first token.
        assert np.array_equal(served.spans, local.spans[1:])
        assert served.logprobs == pytest.approx(list(local.logprobs[1:]), abs=0.05)


def test_an_echo_that_is_one_position_out_is_caught(tmp_path, gguf):
    with echo_server(gguf(add_bos=False)) as provider:
        abilities = open_backend(source_of(provider, id="smol", max_tokens=4), tmp_path).abilities()
    assert abilities.evidence != "prompt"
    assert "don't belong to their tokens" in abilities.detail
