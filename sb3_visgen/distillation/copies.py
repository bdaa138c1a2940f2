"""Make the model that is trained, and leave it fit to go on learning."""

import io
from typing import Any

import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_visgen.adapters.model_files import Model, load_without_replay, model_bytes
from sb3_visgen.adapters.statistics import keep_statistics
from sb3_visgen.evaluation.evaluate import describe_env
from sb3_visgen.extractors import FrontEndExtractor
from sb3_visgen.patching import patch
from sb3_visgen.robust.front_end import FrameRepair

# Each network that follows another, under the name that its policy gives it.
_TARGETS = {"critic_target": "critic", "actor_target": "actor", "q_net_target": "q_net"}
_TARGETS |= {"quantile_net_target": "quantile_net", "target_extractor": "features_extractor"}


def copy_model(model: Model) -> Model:
    """The copy shares the model's env. It is not compiled, as the weights of a compiled policy have other names."""
    with patch(model, "policy", getattr(model.policy, "_orig_mod", model.policy)):
        file = io.BytesIO(model_bytes(model))
    algo, replay = type(model), getattr(model, "replay_buffer", True)
    if isinstance(replay, HerReplayBuffer):
        # Its buffer is made from the env, which `load` would also seed.
        with patch(replay.env, "seed", lambda seed=None: []):
            return algo.load(file, replay.env, device=model.device)
    copy = load_without_replay(algo, file, model.device) if replay is None else algo.load(file, device=model.device)
    if model.env is not None:
        copy.set_env(model.env)
    return copy


def add_front_end(model: Any, layout: dict[str, Any], align: bool) -> None:
    """Rebuild the policy with a ``FrontEndExtractor`` around each extractor, and with the weights that it had."""
    policy = model.policy
    options: dict[str, Any] = {"align_frames": True} if align else {}
    if policy.features_extractor_class is not FrontEndExtractor:
        options |= {"extractor_class": policy.features_extractor_class, "normalize_images": policy.normalize_images}
        options |= {"observation_layout": layout}
    elif not align or policy.features_extractor_kwargs.get("align_frames"):
        return
    model.policy_kwargs = model.policy_kwargs | {
        "features_extractor_class": FrontEndExtractor,
        "features_extractor_kwargs": policy.features_extractor_kwargs | options,
        "net_arch": policy.net_arch,  # Its default depends on the extractor.
    }
    variables = {name: getattr(model, name) for name in model._get_torch_save_params()[1]}
    with patch(model, "replay_buffer", True):  # So that none is made
        model._setup_model()
    for name, value in variables.items():
        getattr(model, name).data = value.data
    for module in model.policy.modules():
        if isinstance(module, FrameRepair):  # The policy has given it its own initialisation.
            module.reset_parameters()
    old, new = policy.state_dict(), model.policy.state_dict()
    kept = {key: old.get(key, old.get(key.replace(".wrapped.", ".", 1), value)) for key, value in new.items()}
    model.policy.load_state_dict(kept)


def record_env(model: BaseAlgorithm, venv: VecEnv) -> None:
    """What it is and how it normalises. As plain data, so that the model still loads without this package."""
    vars(model)["distilled_on"] = [*getattr(model, "distilled_on", []), describe_env(venv)]
    keep_statistics(model, unwrap_vec_normalize(venv))


def ready_to_train_on(student: BaseAlgorithm) -> None:
    """Bring target networks up to date, and drop optimizer moments, which belong to the old weights."""
    policy = student.policy
    for target, source in _TARGETS.items():
        if getattr(policy, target, None) is not None:
            getattr(policy, target).load_state_dict(getattr(policy, source).state_dict())
    for module in policy.modules():
        for value in vars(module).values():
            if isinstance(value, th.optim.Optimizer):
                value.state.clear()
    policy.zero_grad()
    policy.set_training_mode(False)
