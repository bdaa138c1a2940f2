"""The commands of a job, and whether the work that is there is what one of them would make."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.experiments.evaluating.result_files import ANALYSIS
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.storage.settings import check_same_settings

DEFAULT_EPISODES = 100


class Step(NamedTuple):
    """
    :param options: The part of the command line that the job's manifest records
    :param output: The file that the command writes last. Training has none, as the job's settings describe it.
    """

    command: list[str]
    options: list[str]
    output: Path | None = None


def step_name(output: Path) -> str:
    return f"{output.parent.name}/{output.name}"


def without_analyses(options: Sequence[str]) -> list[str]:
    return [option for option in options if option != "--analyses"]


def _shows_options(result: GeneralizationResult, options: list[str]) -> bool:
    """Whether a result's own settings show that it was made with these options."""
    shown = {"--no-video"}
    if not result.settings.get("deterministic", True):
        shown.add("--stochastic")
    if samples := result.settings.get("mc_samples"):
        shown |= {"--mc-samples", str(samples)}
    return shown.issuperset(options)


def evaluation_left(manifest: Manifest, output: Path, options: list[str], episodes: int | None) -> Step | None:
    """None if ``output`` is whole, and what ``eval`` writes with these options. ``episodes`` is None if not asked for."""
    step = Step(["eval", str(output.parent)], ["--episodes", str(episodes or DEFAULT_EPISODES), *options], output)
    try:
        result = GeneralizationResult.load(output)
    except (FileNotFoundError, ValueError):
        return step
    recorded = manifest.steps.get(step_name(output))
    if recorded is not None:
        is_same = without_analyses(recorded) == without_analyses(step.options)
        has_analyses = "--analyses" in recorded
    else:  # The user or `report` has made it.
        is_same = _shows_options(result, without_analyses(options)) and episodes in (None, len(result[result.seen].returns))
        has_analyses = output.with_name(f"{ANALYSIS}.json").is_file()
    return None if is_same and (has_analyses or "--analyses" not in options) else step


def check_copy(manifest: Manifest, model: Path, options: list[str]) -> None:
    """A robust copy takes too long to make to be replaced unasked."""
    recorded = manifest.steps.get(step_name(model))
    if recorded is not None:
        stored, given = {"--robustify-args": recorded}, {"--robustify-args": options}
        check_same_settings(model.parent, stored, given, "Restore them, or move that copy away.")
    elif options:
        warnings.warn(f"{model.parent} is kept, but has no record to compare with --robustify-args.", stacklevel=1)
