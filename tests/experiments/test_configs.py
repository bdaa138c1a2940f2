"""The shipped configs against a description of each method that does not come from their generator."""

import ast
import copy
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_visgen.experiments.training.configs import algo_of
from tests.support.commands import CONFIGS

ROOT = Path(__file__).parents[2]
NETRAND, EPISODES = "NetworkRandomizationCallback", "EpisodeAugmentationCallback"
IN_ROLLOUTS, WARMUP = "RolloutRegularizationCallback", "CrossNormWarmupCallback"
ANY = object()
STRENGTH = "CNSNStrengthCallback"
CNSN = {"cnsn": ANY, "published": ANY, WARMUP: ANY, STRENGTH: ANY}
# Each method's parent, and all that it may change in it. ANY depends on the benchmark, and may also be unchanged.
METHODS = {
    "robust": ("baseline", {"RobustTrainingCallback": {"front_end": False, "against": ["color", "lighting", "background"]}}),
    "cnsn": ("baseline", CNSN),
    "cnsn_before": ("cnsn", {"cnsn": {"placement": "before"}}),
    "cnsn_nocrop": ("cnsn", {"cnsn": {"crop": False}}),
    "crossnorm": ("cnsn", {"cnsn": {"self_norm": False}}),
    "selfnorm": ("cnsn", {"cnsn": {"cross_norm": False}}),
    "netrand": ("baseline", {"randomization": ANY, "published": ANY, NETRAND: ANY}),
    "netrand_nofm": ("netrand", {f"{NETRAND} fm_coef": 0.0}),
    "netrand_mid": ("netrand_nofm", {"randomization": {"residual": False, "position": 2}, "image_keys": ANY}),
    "netrand_residual": ("netrand_nofm", {"randomization": {"residual": True, "position": 1}, "image_keys": ANY}),
    "batchnorm": ("baseline", {"batch_norm": True, IN_ROLLOUTS: ANY}),
    "dropout": ("baseline", {"dropout": 0.1, IN_ROLLOUTS: ANY}),
    "l2": ("baseline", {"optimizer_kwargs": {"weight_decay": 1e-4, "eps": 1e-5}}),
    "specnorm": ("baseline", {"spectral_norm": True}),
    "pooled": ("baseline", {"backbone": "impala_pooled", "image_keys": ANY}),
    "pieg": ("svea", {"backbone": "resnet50"}),
    "pieg_cnsn": ("pieg", {"pretrained": "resnet50_cnsn.pth"}),
    "cutout": ("baseline", {EPISODES: {"augmentation": "cutout"}}),
    "inversion": ("baseline", {EPISODES: {"augmentation": "inversion"}}),
    "jitter": ("baseline", {EPISODES: {"augmentation": "color_jitter"}}),
    "greyout": ("baseline", {"augmentation": "greyout"}),
    "drac": ("baseline", {"ConsistencyCallback": {"augmentation": "convolution", "coef": 0.1}}),
    "rad": ("baseline", {"augmentation": ANY, "env_kwargs": ANY}),
    "soda": ("rad", {"soda": ANY}),
    "svea": ("baseline", {"strong_augmentation": "overlay", "augment_next": ANY}),
    "svea_conv": ("svea", {"strong_augmentation": "convolution"}),
    "shifted_overlay": ("baseline", {"strong_augmentation": "shifted_overlay"}),
    "sada": ("svea", {"augment_actor": True}),
    "sada_all": ("sada", {"strong_augmentation": ANY}),
    **{f"{name}_cnsn": (name, CNSN) for name in ("netrand", "rad", "soda", "svea")},
}


def flatten(entry):
    """One dict of the settings, the arguments of policy and extractor, and the callbacks."""
    flat = copy.deepcopy(entry)
    flat["policy"], parenthesis, arguments = flat["policy"].partition("(")
    if parenthesis:
        flat |= {word.arg: ast.literal_eval(word.value) for word in ast.parse(f"f({arguments}", mode="eval").body.keywords}
    if isinstance(flat.setdefault("policy_kwargs", {}), dict):
        flat |= flat["policy_kwargs"].pop("features_extractor_kwargs", {})
    for callback in flat.pop("callback", []):
        ((name, options),) = ({callback: {}} if isinstance(callback, str) else callback).items()
        flat[name.removeprefix("sb3_visgen.")] = options
    if NETRAND in flat:
        flat[f"{NETRAND} fm_coef"] = flat[NETRAND].pop("fm_coef", 0.002)
    return flat


def check_against_parent(configs, name):
    algo = Path(name).with_name(algo_of(Path(name))).as_posix()
    parent_name, changes = METHODS[name.removeprefix(f"{algo}_")]
    parent = configs[f"{algo}_{parent_name}"]
    assert list(configs[name]) == list(parent) and configs[name] != parent
    for env_id, entry in configs[name].items():
        actual, expected = flatten(entry), flatten(parent[env_id]) | changes
        free = [key for key, value in changes.items() if value is ANY]
        for key in free + [f"{NETRAND} fm_coef"] * (NETRAND in free):
            actual.pop(key, None), expected.pop(key, None)
        assert actual == expected, env_id
        assert entry != configs[f"{algo}_baseline"][env_id]


@pytest.mark.parametrize("name", [name for name in CONFIGS if not name.endswith("_baseline")])
def test_a_method_covers_its_parent_s_benchmarks_and_changes_its_own_settings_only(name):
    check_against_parent(CONFIGS, name)


@pytest.mark.parametrize(
    ("name", "env", "key", "authors", "elsewhere"),
    [
        ("ppo_dropout", "CoinRun-Small", IN_ROLLOUTS, {}, None),
        ("ppo_batchnorm", "CoinRun-Large", IN_ROLLOUTS, {}, None),
        ("drq_svea_cnsn", "DMC-walker-run", "augment_next", False, None),
        ("drq_soda", "DMC-walker-walk", "soda", {"own_projection": True}, True),
    ],
)
def test_the_papers_benchmarks_follow_the_authors_code(name, env, key, authors, elsewhere):
    assert [flatten(CONFIGS[name][entry]).get(key) for entry in (f"VisGen/{env}-v0", "default")] == [authors, elsewhere]


@pytest.mark.parametrize("name", [name for name in CONFIGS if re.search("cnsn|netrand|(cross|self)norm", name)])
def test_a_paper_s_benchmarks_have_its_method_as_published_and_other_envs_the_default(name):
    is_netrand = "netrand" in name
    benchmarks = "CoinRun|Maze|Lift|Dynamics" if is_netrand else "DMC|Procgen|Carla"
    for env_id, entry in CONFIGS[name].items():
        flat = flatten(entry)
        if env_id == "default":
            assert "published" not in flat and WARMUP not in flat and not flat.get(NETRAND)
        elif re.search(benchmarks, env_id) and "/" not in name and "pieg" not in name:
            assert flat["published"] is True, env_id
            assert not {"warmup", "per_env"} & flat.get(NETRAND, {}).keys()
            assert flat.get("cnsn", True) is True or not {"p", "batch_norm", "warmup"} & flat["cnsn"].keys()


@pytest.mark.parametrize("change", [{"strong_augmentation": "convolution"}, {"augmentation": "crop"}, {"gamma": 0.9}])
def test_that_check_fails_for_a_stray_change(change):
    configs = copy.deepcopy(CONFIGS)
    configs["drq_svea_cnsn"]["VisGen/DMC-walker-run-v0"].update(change)
    with pytest.raises(AssertionError):
        check_against_parent(configs, "drq_svea_cnsn")


@pytest.mark.slow
def test_a_stale_config_is_named(tmp_path):
    folder = shutil.copytree(ROOT / "zoo_configs", tmp_path / "configs")
    (folder / "ppo_l2.yml").write_text("")
    command = [sys.executable, ROOT / "config_tables" / "generate.py", "--check", "--folder", folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.endswith("for: ppo_l2.yml\n")
