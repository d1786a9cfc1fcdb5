"""What the tests of hosted models share."""

from pathlib import Path

from recall_pipeline.backends.protocol import Ask
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.study.settings import Settings
from recall_pipeline.study.sources import resolve_source
from recall_pipeline_tests.support.stand_in import coin

ASK = Ask([f"Case {n} went" for n in range(30)])
ODD = ASK.prompts[7]
TRUTH = [coin("m", prompt) for prompt in ASK.prompts]


def source_of(table, provider="lab", **model):
    entry = {"id": "m", "provider": provider, **model}
    settings = Settings.model_validate({"rows": "", "models": [entry], "providers": {provider: table}})
    return resolve_source(settings.models[0], settings, Path())


def hosted(server, folder, model=None, spending=None, **provider):
    return open_backend(source_of(server.provider(**provider), **model or {}), folder, folder / "limits", spending)


def answers(model, ask=ASK):
    model.fetch([ask])
    return list(model.read(ask))


def directions(model):
    return [prediction.direction for prediction in answers(model)]


def on_row(response, prompt=ODD):
    return lambda seen: response if seen.prompt == prompt else None


def completions(server):
    """Return the prompts that the server has received since the last call to this function."""
    prompts = [seen.prompt for seen in server.seen if seen.prompt]
    server.seen.clear()
    return prompts


def clear_fault(server):
    server.fault = lambda seen: None
    server.seen.clear()


def go_down(server):
    """Stop the server, so that nothing listens at its address."""
    server.fault = lambda seen: (0, "", {})
    server.shutdown()
    server.server_close()
