"""What the demo shows of its finished runs."""

from functools import partial
from pathlib import Path

from sb3_visgen.evaluation import Comparison, GeneralizationResult, evaluate_generalization
from sb3_visgen.evaluation.evaluate import VIDEO_LENGTH
from sb3_visgen.evaluation.tables import Table, with_interval
from sb3_visgen.experiments.evaluating.result_files import RESULTS
from sb3_visgen.experiments.report.figures import overview
from sb3_visgen.experiments.report.grouping import group_runs, split_off_repeats
from sb3_visgen.experiments.report.runs import find_runs
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.sweeps.job import Job
from sb3_visgen.storage.files import atomic_write


def trained_agent(job: Job) -> Agent:
    assert job.trained_run is not None
    return Agent.find(job.trained_run)


def stored_result(agent: Agent) -> GeneralizationResult:
    return GeneralizationResult.load(agent.output / f"{RESULTS}.json")


def _with_frames(agent: Agent) -> GeneralizationResult:
    """A stored result has no frames, so its first episodes are played again."""
    result, model = stored_result(agent), agent.load()
    settings, envs = result.settings, {}
    for name in result:
        env_kwargs = settings["env_kwargs"] | ({} if name == result.seen else {"split": name})
        envs[name] = partial(agent.make_env, model, settings["env"], env_kwargs, 1)
    again = evaluate_generalization(
        model, envs, 1, settings["deterministic"], settings["seed"], vec_normalize=agent.statistics, video_length=VIDEO_LENGTH
    )
    result._clips = again._clips
    return result


def before_and_after(agent: Agent) -> Comparison:
    return Comparison({"before": _with_frames(agent), "after": _with_frames(Agent.find(agent.robust_copy().output))})


def mean_returns(comparison: Comparison) -> Table:
    """The comparison's own table is too wide for most terminals."""
    rows = [
        [split, *(with_interval(result[split].mean, result[split].interval) for result in comparison.values())]
        for split in comparison["before"]
    ]
    return Table(["split", *comparison], rows, "The mean return before and after robustify, with 95% intervals")


def save_overview(folder: Path, env: str, path: Path) -> None:
    """One chart of all methods in the folder."""
    runs, _ = split_off_repeats(find_runs(folder, evaluate=False)[0])
    with atomic_write(path) as draft:
        overview(group_runs(runs)[env]).savefig(draft, format="png", dpi=100)
