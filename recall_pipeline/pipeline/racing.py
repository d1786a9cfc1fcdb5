"""Hold a study's race, or find out from the stored replies what it would ask."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from recall_pipeline.asking.questioning import ModelQuestioning
from recall_pipeline.asking.race_place import RacePlace
from recall_pipeline.asking.side_by_side import raise_if_over_budget, side_by_side
from recall_pipeline.backends.registry import kind_of
from recall_pipeline.errors import ModelError, UnusableModel
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.pipeline.asset import AssetContext
from recall_pipeline.race.budget import affordable_share
from recall_pipeline.race.field import RaceField
from recall_pipeline.study.models import Model
from recall_pipeline.study.study import Study


@dataclass(frozen=True)
class RaceResult:
    """The contents of race.json. Only the dates whose key is at most `share` are asked of anyone.

    `failures` says why each model that left the race did, and `retry` whether another run may do better.
    """

    share: float = 1.0
    places: dict[str, RacePlace] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    retry: bool = False

    def applied_to(self, questioning: ModelQuestioning) -> ModelQuestioning:
        """Return the model with only the questions that the race leaves it, or raise the error that it met there."""
        model = questioning.model
        if model.id in self.failures:
            raise ModelError(self.failures[model.id])
        if model.id in self.places:
            return questioning.at(self.places[model.id])
        return questioning if model.planted else replace(questioning, share=self.share)


def entrants(study: Study) -> list[Model]:
    """Return the models that race. Imported answers cost nothing, and a planted model is never ranked."""
    return [model for model in study.models.values() if not model.planted and not kind_of(model.source).is_imported]


def hold_race(
    context: AssetContext,
    prepare: Callable[[AssetContext], ModelQuestioning],
    forecaster: Backtest,
    is_a_quote: bool = False,
) -> RaceResult:
    """`prepare` opens and probes the context's model. With `is_a_quote`, nothing is bought."""
    settings = context.study.settings.race
    assert settings
    sources = context.sources(model.id for model in entrants(context.study))
    models, errors = side_by_side(sources, lambda key: prepare(context.for_model(key)), context.interrupted)
    raise_if_over_budget(errors)
    share = affordable_share(context.study, models, settings.finalists)
    # A model that waits for clean rows has nothing to race on.
    runners = {key: each for key, each in models.items() if each.scored}
    race_field = RaceField(context.study, runners, forecaster, context.interrupted, is_a_quote)
    places = race_field.run(share)
    errors |= race_field.errors
    retry = any(not isinstance(error, UnusableModel) for error in errors.values())
    return RaceResult(share, places, {key: str(error) for key, error in errors.items()}, retry)
