"""What becomes of a finished copy: where it is saved, and what its check means for the user."""

import itertools
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_visgen.adapters.model_files import read_model_data, save_model
from sb3_visgen.distillation.seen_check import Verdict
from sb3_visgen.storage.files import check_writable

_ADVICE = (
    "If the task depends on colour or on a large surface, leave `color` or `background` out of `against`. "
    "Otherwise raise `gradient_steps` or `time_budget`."
)


def _is_robust_copy(path: Path) -> bool:
    with suppress(ValueError):
        return "distilled_on" in read_model_data(path)
    return False


def check_place(path: Path, n_bytes: int) -> None:
    """Raise unless a copy of that size can be saved there, and would replace nothing but an earlier copy."""
    check_writable(path, n_bytes)
    if path.is_file() and path.stat().st_size and not _is_robust_copy(path):
        raise FileExistsError(f"{path} is no robust copy, so it is not replaced. Move it away, or choose another path.")


def _save_to_spare(copy: BaseAlgorithm, name: str) -> Path:
    spare = Path(tempfile.mkdtemp(prefix="robustify_"), name)
    save_model(copy, spare)
    return spare


def save_copy(copy: BaseAlgorithm, path: Path) -> None:
    """The path was tested before the work, but its disk may have filled since."""
    try:
        save_model(copy, path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error}. The finished copy is in {_save_to_spare(copy, path.name)}.") from error


def reject(copy: BaseAlgorithm, path: Path | None, verdict: Verdict) -> ValueError:
    """Save a copy that has failed its check where it cannot pass for a good one, and return the error that says so."""
    if path is None:
        place = _save_to_spare(copy, "rejected.zip")
    else:
        stem = path.stem.removeprefix(".")  # A file that the user is sent to must not be hidden.
        places = (path.with_name(f"{stem}_rejected{number}.zip") for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        save_copy(copy, place)
    return ValueError(f"The copy is far worse than its teacher: the seen return fell {verdict}. {_ADVICE} It is in {place}.")


def report(verdict: Verdict, has_seen_worse: bool, show: bool) -> None:
    """:param has_seen_worse: Whether any episode of the run has shown that the teacher's return can be missed"""
    if show:
        print(f"The seen return went {verdict}.")
    if verdict.constant and not has_seen_worse:
        warnings.warn(
            f"The check proves nothing: both agents scored a constant {verdict.teacher:g}, and no episode has shown that "
            "worse play scores less. Check that the env gives its rewards, and that the teacher earns some.",
            stacklevel=3,
        )
    if verdict.behind:
        warnings.warn(f"The seen return fell {verdict}. {_ADVICE}", stacklevel=3)
    if not verdict.conclusive:
        warnings.warn(
            f"The check was too small to tell whether the seen return fell by 5%: it went {verdict}. "
            "Raise `n_eval_episodes`, or compare the two with `evaluate_generalization`.",
            stacklevel=3,
        )
