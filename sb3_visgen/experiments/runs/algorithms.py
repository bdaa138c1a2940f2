"""Tell which algorithm wrote a model file."""

import json
from pathlib import Path

from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import json_to_data

from sb3_visgen.adapters.model_files import read_model_data
from sb3_visgen.algorithms import DrQ, DrQv2, NetRandPPO, NetRandSAC

# A model file does not name its algorithm. The first whose attributes are all in the file is taken. DDPG is TD3.
_IDENTIFYING_ATTRIBUTES: list[tuple[type[BaseAlgorithm], set[str]]] = [
    (DrQv2, {"exploration_steps"}),
    (DrQ, {"initial_ent_coef"}),
    (NetRandPPO, {"fm_coef", "clip_range"}),
    (NetRandSAC, {"fm_coef"}),
    (TRPO, {"cg_max_steps"}),
    (TQC, {"top_quantiles_to_drop_per_net"}),
    (CrossQ, {"target_entropy", "policy_delay"}),
    (SAC, {"target_entropy"}),
    (TD3, {"policy_delay"}),
    (QRDQN, {"n_quantiles"}),
    (DQN, {"exploration_fraction"}),
    (PPO, {"clip_range"}),
    (A2C, {"vf_coef"}),
    (ARS, {"n_delta"}),
]
_PPO_POLICIES: dict[type, type[BaseAlgorithm]] = {
    RecurrentActorCriticPolicy: RecurrentPPO,
    MaskableActorCriticPolicy: MaskablePPO,
}


def algorithm_of(path: Path) -> type[BaseAlgorithm]:
    data = read_model_data(path)
    if str(data.get("policy_class", {}).get("__module__")).startswith("sbx."):
        raise ValueError(f"{path} is an agent of SBX, which is written in JAX. The commands take only PyTorch's.")
    algo = next((algo for algo, names in _IDENTIFYING_ATTRIBUTES if names <= data.keys()), None)
    if algo is None:
        raise ValueError(f"{path} is of no algorithm of SB3, sb3-contrib or sb3_visgen.")
    if algo is PPO:  # Its relatives differ in their policies only.
        policy = json_to_data(json.dumps({"class": data["policy_class"]}))["class"]
        algo = next((other for base, other in _PPO_POLICIES.items() if issubclass(policy, base)), PPO)
    return algo
