"""What becomes of a finished copy: where it is saved, and what its check means for the user."""

import io
import itertools
import os
import tempfile
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from sb3_visgen.adapters.model_files import model_bytes, read_model_data, with_zip_suffix
from sb3_visgen.distillation.agents import AlgorithmAgent, PolicyAgent
from sb3_visgen.evaluation.tables import Table, with_interval
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.agreement import UNCHANGED
from sb3_visgen.robust.copying import pickled
from sb3_visgen.robust.seen_check import Verdict
from sb3_visgen.storage.files import atomic_write, check_writable
from sb3_visgen.storage.marks import marked_as_copy, marked_class

# By how much a copy may agree less, under a mild change, with what its teacher does on clean images
_TOLERATED_AGREEMENT = 0.1
_ADVICE = (
    "Raise `gradient_steps` or `time_budget`. Add to `against` any change under which the copy is behind, and weaken or leave "
    "out any that hides what the task needs, such as `color`."
)


def file_for(agent: Agent, save_path: str | os.PathLike) -> Path:
    """The path with the suffix of the agent's kind of file."""
    path = Path(save_path).expanduser()
    if isinstance(agent, AlgorithmAgent):
        return with_zip_suffix(path)
    return path if path.suffix in (".pt", ".pth") else path.with_name(f"{path.name}.pt")


def content_of(agent: Agent) -> bytes:
    """The file of an agent's model: SB3's own, or else the whole object as ``torch.save`` writes it."""
    if isinstance(agent, AlgorithmAgent):
        return model_bytes(agent.model)
    if not isinstance(agent, PolicyAgent):
        return marked_as_copy(pickled(agent.model), type(agent.model))
    agent.model.save(file := io.BytesIO())
    return marked_as_copy(file.getvalue(), type(agent.model))


def _is_robust_copy(path: Path) -> bool:
    with suppress(ValueError):
        return "distilled_on" in read_model_data(path)
    return marked_class(path) is not None


def check_place(path: Path, n_bytes: int) -> None:
    """Raise unless a copy of that size can be saved there, and would replace nothing but an earlier copy."""
    check_writable(path, n_bytes)
    if path.is_file() and path.stat().st_size and not _is_robust_copy(path):
        raise FileExistsError(f"{path} is no robust copy, so it is not replaced. Move it away, or choose another path.")


def _write(content: bytes, path: Path) -> Path:
    with atomic_write(path) as draft:
        draft.write_bytes(content)
    return path


def _spare_path(name: str) -> Path:
    return Path(tempfile.mkdtemp(prefix="robustify_"), name)


def save_copy(copy: Agent, path: Path) -> None:
    """The path was tested before the work, but its disk may have filled since."""
    content = content_of(copy)
    try:
        _write(content, path)
    except OSError as error:
        spare = _write(content, _spare_path(path.name))
        raise OSError(f"Cannot write {path}: {error}. The finished copy is in {spare}.") from error


def _describe(verdict: Verdict) -> str:
    change = -verdict.fall
    interval = (change - verdict.margin, change + verdict.margin) if verdict.n_episodes > 1 else None
    return (
        f"from {with_interval(verdict.teacher)} to {with_interval(verdict.copy)}, a change of "
        f"{with_interval(change, interval)} over {verdict.n_episodes} paired episodes"
    )


def reject(copy: Agent, path: Path | None, failure: str) -> ValueError:
    """Save a copy that has failed its check where it cannot pass for a good one, and return the error that says so."""
    if path is None:
        place = file_for(copy, _spare_path("rejected"))
    else:
        stem = path.stem.removeprefix(".")  # A file that the user is sent to must not be hidden.
        places = (path.with_stem(f"{stem}_rejected{number}") for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
    save_copy(copy, place)
    return ValueError(f"{failure} It is in {place}.")


def describe_failure(seen: Verdict | None, agreements: Mapping[str, Verdict], promised: Collection[str]) -> str | None:
    """
    Why the copy must not pass for a success, if it must not.

    :param promised: The kinds of mild change that count
    """
    if seen is not None and seen.failed:
        return f"The copy is far worse than its teacher: the seen return fell {_describe(seen)}. {_ADVICE}"
    behind = _describe_behind(seen, {kind: verdict for kind, verdict in agreements.items() if kind in (*promised, UNCHANGED)})
    return behind and f"{behind} {_ADVICE}"


def _describe_behind(seen: Verdict | None, agreements: Mapping[str, Verdict]) -> str | None:
    tolerated = _TOLERATED_AGREEMENT
    if seen is not None and agreements:
        # A retrained policy may act otherwise, and as well. The returns tell that, so only what a change adds to it counts.
        tolerated += agreements[UNCHANGED].fall
    behind = [
        f"{kind} (agreement fell from {verdict.teacher:.0%} to {verdict.copy:.0%})"
        for kind, verdict in agreements.items()
        if verdict.fall - verdict.margin > tolerated
    ]
    return f"The copy is worse than its teacher on these images: {', '.join(behind)}." if behind else None


def report(seen: Verdict | None, agreements: Mapping[str, Verdict], source: FrameSource, show: bool) -> None:
    """Print what the checks have found if ``show`` is set, and warn of what the user should know in any case."""
    if show and agreements:
        rows = [[kind, f"{verdict.teacher:.0%}", f"{verdict.copy:.0%}"] for kind, verdict in agreements.items()]
        print("Agreement with the teacher's actions on clean images:", Table(["Change", "Teacher", "Copy"], rows), sep="\n")
    if behind := _describe_behind(seen, agreements):
        warnings.warn(f"{behind} If the agent will meet such images, train against them.", stacklevel=3)
    if seen is not None:
        _report_returns(seen, source.has_scored_below(seen.teacher), show)


def _report_returns(verdict: Verdict, has_seen_worse: bool, show: bool) -> None:
    """:param has_seen_worse: Whether any episode of the run has shown that the teacher's return can be missed"""
    change = _describe(verdict)
    if show:
        print(f"The seen return went {change}.")
    if verdict.constant and not has_seen_worse:
        warnings.warn(
            f"The check proves nothing: both agents scored a constant {verdict.teacher:g}, and no episode has shown that "
            "worse play scores less. Check that the env gives its rewards, and that the teacher earns some.",
            stacklevel=4,
        )
    if verdict.behind:
        warnings.warn(f"The seen return fell {change}. {_ADVICE}", stacklevel=4)
    if not verdict.conclusive:
        warnings.warn(
            f"The check was too small to tell whether the seen return fell by 5%: it went {change}. "
            "Raise `n_eval_episodes`, or compare the two with `evaluate_generalization`.",
            stacklevel=4,
        )
