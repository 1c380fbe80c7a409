"""What a reader of a comparison should know beside its scores."""

from collections.abc import Iterator, Sequence

from tfbptt.baselines.regression import dead_time
from tfbptt.comparison.arms import Arm
from tfbptt.comparison.plan import Plan
from tfbptt.core.schemas import ArmRecord
from tfbptt.core.stats import MATCHED_WITHIN
from tfbptt.data.folds import without_test_rows
from tfbptt.data.season import season_of
from tfbptt.data.windows import Windows
from tfbptt.training.settings import Settings


def overflow_warning(arms: Sequence[ArmRecord]) -> str:
    """It stands beside the recommendation, which the test part does not change."""
    if not (names := [arm["name"] for arm in arms if arm.get("overflowed")]):
        return ""
    return (
        f"On the test part, the free run of {', '.join(names)} overflowed. The advice rests on "
        "validation alone, so look for a wild value in the test rows, and do not rely on such a "
        "model for free runs as long as the test part's."
    )


def notes_on(arms: Sequence[Arm], data: Windows, base: Settings, plan: Plan) -> Iterator[str]:
    networks, warmup = [arm for arm in arms if arm.kind == "network"], data.dataset.test.warmup
    yield from data.notes
    if not data.dataset.is_tabular:
        what = "a field" if data.dataset.grid else "arrays that are read in pieces"
        yield f"There is no linear or seasonal baseline for {what}."
    if any(run["accuracy"].get("few_origins") for arm in arms for run in arm.records):
        yield (
            "The network's state grows, so its free runs are scored from fewer origins than usual. "
            "Every arm and baseline is scored from those same origins."
        )
    for reason in {arm.records[0]["parallelism"].get("reason") for arm in networks} - {None}:
        yield f"Work and span are not counted: {reason}."
    if far := [arm for arm in arms if 0 < warmup < arm.reach]:
        yield (
            f"The test part's warm-up has length {warmup}, and these arms read "
            f"further back, so their test scores suffer: {', '.join(arm.name for arm in far)}. "
            f"The test file should begin with {max(arm.reach for arm in far)} steps of warm-up, "
            "which data.warmup sets."
        )
    if base.refit_steps:
        yield "After validation and before the test, the networks trained on the validation rows."
    if len(plan.alternatives) >= plan.trials:
        yield (
            f"With trials={plan.trials}, not all alternatives were tried. "
            f"Set trials={len(plan.alternatives) + 1}."
        )
    if held := sorted({key for each in plan.alternatives for key in each} - {*plan.tune}):
        yield (
            f"The alternatives' {', '.join(held)} stayed as configured: a key that you set, or "
            "that tune leaves out, is not varied."
        )
    if improving := [arm.name for arm in networks if not arm.converged]:
        more = f"effort={3 * plan.effort:g}"
        yield f"Still improving: {', '.join(improving)}. Set {more} to train longer."
    if plan.effort < 1:  # as the learning rate fades, even a short run's curve ends flat
        yield (
            f"With effort={plan.effort:g}, a finding may only show which network learns sooner. "
            "Leave effort out before you rely on one."
        )
    sizes = [arm.records[0]["parameters"] for arm in networks]
    if base.model.get("network") and max(sizes) > min(sizes):
        yield (
            f"The arms have {min(sizes):,} to {max(sizes):,} parameters, since they read different "
            "channels. A network of your own is not resized to make them match."
        )
    elif max(sizes) > MATCHED_WITHIN * min(sizes):
        yield (
            f"Parameter counts differ by {max(sizes) / min(sizes) - 1:.0%}. "
            "A larger model.width lets them match more closely."
        )
    dataset = data.dataset
    if delay := dead_time(dataset):
        short = any(arm.settings.get("input_lags", 0) < delay for arm in networks)
        yield f"An input seems to act after a dead time of about {delay} steps. " + (
            "The lags or the window that you set keep the networks from reading that far back."
            if short
            else "The networks and the linear model were given lags that reach that far."
        )
    if dataset.inputs or dataset.protocol.head != "gaussian" or plan.adapts:
        return
    season, context = season_of(dataset), without_test_rows(dataset, data.source).context
    if data.length // 2 < season <= min(context, dataset.train.lengths.max() // 2):
        yield (
            f"A season of {season} steps is too long for the networks' windows, though not for the "
            f"linear model. To offer it to them too, set data.length={3 * season}."
        )
