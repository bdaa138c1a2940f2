"""``diagnose``: it reads the footage, and puts the measures together."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from typing_extensions import Unpack

from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.checks import as_count
from sb3_visgen.diagnosis.reference import open_reference
from sb3_visgen.diagnosis.result import Diagnosis, page_path
from sb3_visgen.diagnosis.slips import find_slips
from sb3_visgen.diagnosis.verdict import judge, range_slip
from sb3_visgen.distillation.agents import sb3_model
from sb3_visgen.distillation.preview import preview_footage
from sb3_visgen.distillation.recorded.place import Place, open_place
from sb3_visgen.distillation.recorded.resizing import unit_frames
from sb3_visgen.evaluation.playing import preserve_training_state
from sb3_visgen.observations.entries import to_entries, to_tensors
from sb3_visgen.observations.options import Layout, check_layout
from sb3_visgen.robust import Agent
from sb3_visgen.robust.agent import as_agent, leave_training_mode
from sb3_visgen.robust.camera_offset import camera_offset
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.prognosis import prognose
from sb3_visgen.robust.seen_sample import read_tolerance
from sb3_visgen.robust.symptoms import N_JUDGED, find_symptoms
from sb3_visgen.robust.unfamiliarity import have_limits
from sb3_visgen.storage.files import check_writable

# The observations of the footage that are shown, and those that are scored at once
_N_SHOWN, _N_AT_ONCE = 6, 32


def diagnose(
    robust: Any,
    footage: Any,
    *,
    seen: Any = None,
    frame_skip: int = 1,
    vec_normalize: Normalization = None,
    save_path: str | os.PathLike | None = None,
    seed: int = 0,
    verbose: bool = True,
    **layout: Unpack[Layout],
) -> Diagnosis:
    """
    Estimate from footage of a place how well an agent will work there, and name any slip between the camera and the agent.

    It needs no reward and no env, and leaves the agent as it is. See ``docs/diagnosis.md``.

    :param robust: What ``robustify`` has returned, or a model that has learned with ``RobustTrainingCallback``. It must have
        a front end.
    :param footage: A video, a folder of frames, an array or its file, or a list of those, at any size. For several cameras
        or other entries, a dict of them by key.
    :param seen: The training env or recordings of it, as in ``robustify``. By default, the sample that the agent carries.
    :param frame_skip: How many frames of the footage pass in one step of the agent
    :param vec_normalize: As in ``robustify``
    :param save_path: Save a page with the verdict and some frames there. Its name must end in ``.html``.
    :param seed: Seed of the observations that are drawn from ``seen``
    :param verbose: Print the result
    :param layout: Options that describe the observation (see ``docs/observations.md``). By default, the agent's.
    :return: The verdict and what it rests on
    """
    agent, seed = as_agent(robust), as_count("seed", seed, minimum=0)
    if (site := agent.find_front_end()) is None:
        raise ValueError("A diagnosis needs a front end, and this agent has none. Pass what `robustify` returns with one.")
    if save_path is not None:
        check_writable(page_path(save_path))
    with preserve_training_state(sb3_model(agent) or agent.network, seed):
        known, spec = open_reference(agent, site, seen, vec_normalize, check_layout(layout), seed)
        place = open_place(footage, spec, known, frame_skip=frame_skip)
        agent.connect(spec)
        mix = Mix(spec, None, seed, agent.device)
        frames = {key: unit_frames(to_entries(known)[key], image) for key, image in spec.color_images.items()}
        camera = {key: camera_offset(frames[key], filmed) for key, filmed in place.frames.items()}
        symptoms = find_symptoms(agent, spec, known, place.spread(N_JUDGED, agent.window), camera)
        tolerance = read_tolerance(agent.model)
        prognosis = prognose(symptoms, tolerance)
        unfamiliar = _unfamiliar_share(agent, site, mix, known, place)
        picture = preview_footage(site, mix, known, place.spread(_N_SHOWN), list(place.frames))
        slips = [range_slip(key, wrong) for key, wrong in place.wrong_ranges.items()]
        slips += find_slips(frames, place.frames, place.sizes)
    verdict, reasons = judge(prognosis, slips, place, [key for key in place.borrowed if key in frames])
    diagnosis = Diagnosis(
        verdict,
        reasons,
        original_kept=prognosis.original.value,
        original_kept_range=(prognosis.original.low, prognosis.original.high),
        kept=prognosis.robust.value,
        kept_range=(prognosis.robust.low, prognosis.robust.high),
        unfamiliar=unfamiliar,
        slips=slips,
        symptoms=symptoms,
        tolerance=tolerance,
        camera=camera,
        borrowed=[*map(repr, place.borrowed), *(f"the depth of {key!r}" for key in place.borrowed_depth)],
        n_observations=len(place.episodes),
        picture=picture,
    )
    if verbose:
        print(diagnosis)
    if save_path is not None:
        diagnosis.save(save_path)
    return diagnosis


def _unfamiliar_share(agent: Agent, site: FrontEndSite, mix: Mix, known: Any, place: Place) -> float:
    """A front end from an earlier version has no threshold, so a copy of it gets one from the seen observations."""
    if not have_limits(site.repairs.values()):
        copy = agent.clone().with_front_end(mix.spec, align=False)
        leave_training_mode(copy.network)
        assert copy.front_end is not None
        site = copy.front_end
        site.choose_unfamiliar_limits([mix.as_seen(to_tensors(known, mix.device))])
    return th.cat([site.unfamiliarity(batch) > 1 for batch in _batches(place, mix)]).float().mean().item()


def _batches(place: Place, mix: Mix) -> Iterator[Any]:
    for places in np.array_split(np.arange(len(place.episodes)), -(-len(place.episodes) // _N_AT_ONCE)):
        yield mix.as_seen(to_tensors(place.episodes.read(places), mix.device))
