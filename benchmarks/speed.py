"""
What the methods cost, as ratios to plain PyTorch or stock SB3.

The contenders of a comparison take turns, and a ratio is the median over these rounds. Run it on an idle machine.
"""

import argparse
import contextlib
import io
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import plain
import psutil
import torch as th
from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from sb3_visgen import AccelerationCallback, CNSNExtractor, DrQv2, FrameStackReplayBuffer, NetRandPPO, VisGenExtractor, envs
from sb3_visgen.experiments.training.configs import find_config

Rows = Iterator[tuple[str, str]]
STACK = spaces.Box(0, 255, (9, 84, 84), np.uint8)
ACTIONS = spaces.Box(-1, 1, (6,), np.float32)
SIMULATORS: list[tuple[str, dict[str, Any]]] = [
    ("Collect", {"split": "moving_background"}),
    ("Procgen-jumper", {"n_envs": 16}),
    ("CoinRun-Large", {"n_envs": 16}),
    ("DMC-cartpole-swingup", {"split": "color_hard", "env_kwargs": {"fast_render": True}}),
    ("DMC-cartpole-swingup", {"split": "video_hard", "env_kwargs": {"fast_render": True}}),
    ("Maze", {"split": "test"}),
    ("Lift", {"split": "test"}),
    ("Hopper-Dynamics", {}),
]
RELEASE = "2f78833"
# Runs on the package in its working directory, once for each line that it reads.
DISTIL = """
import sys, gymnasium as gym, sb3_visgen, stable_baselines3
env = gym.wrappers.FrameStackObservation(gym.make("VisGen/Collect-v0", image_size=64), 3)
space = gym.spaces.Box(0, 255, (9, 64, 64), "uint8")
env = gym.wrappers.TransformObservation(env, lambda x: x.transpose(0, 3, 1, 2).reshape(space.shape), space)
model = stable_baselines3.PPO("CnnPolicy", env, n_steps=64, device=sys.argv[1])
for _ in sys.stdin:
    print(sb3_visgen.robustify(model, env, 200, n_states=20, n_eval_episodes=0, progress_bar=False).n_envs)
"""


class StillEnv(gym.Env):
    """Costs nothing, so that no simulator's time hides a learner's."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.image = observation_space.sample()

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict]:
        return self.image, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.image, np.random.rand(), False, False, {}


def race(contenders: dict[str, Callable[[], Any]], rounds: int, warm_ups: int = 1, as_speed: bool = False) -> Rows:
    """Each contender's time as a multiple of the first one's, or else its speed."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for index in range(warm_ups + rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            if th.cuda.is_initialized():
                th.cuda.synchronize()
            if index >= warm_ups:
                seconds[name].append(time.perf_counter() - start)
    base = np.array(next(iter(seconds.values())))
    for name, times in seconds.items():
        ratio = np.median(base / times if as_speed else times / base)
        yield name, f"{ratio:5.2f}x {'speed' if as_speed else 'time'}  {1000 * statistics.median(times):9.2f} ms"


def peak_bytes(run: Callable[[], Any], device: str) -> int:
    """The most that tensors made by ``run`` hold at once."""
    if device != "cpu":
        th.cuda.reset_peak_memory_stats()
        before = th.cuda.memory_allocated()
        run()
        return th.cuda.max_memory_allocated() - before
    with th.profiler.profile(activities=[th.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        run()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def cnsn(device: str) -> Rows:
    """Forward and backward of the drqv2 encoder on 128x9x84x84, with all four CrossNorms active"""
    images, gradient = th.rand(128, *STACK.shape, device=device), th.randn(128, 32 * 35 * 35, device=device)
    compiled = CNSNExtractor(STACK, "drqv2", project=False)
    compiled.compile(fullgraph=True)
    encoders = {
        "plain, bare": plain.Encoder(),
        "plain CNSN": plain.Encoder(cnsn=True),
        "VisGenExtractor, bare": VisGenExtractor(STACK, "drqv2", project=False),
        "CNSNExtractor": CNSNExtractor(STACK, "drqv2", project=False),
        "CNSNExtractor, compiled": compiled,
    }
    passes = {name: partial(lambda net: net(images).backward(gradient), net.to(device)) for name, net in encoders.items()}
    times = dict(race(passes, rounds=25))
    peaks = {name: peak_bytes(run, device) for name, run in passes.items()}
    for name in passes:
        yield name, f"{times[name]}  {peaks[name] / peaks['plain, bare']:5.2f}x peak memory"


def drqv2_model(device: str, cnsn: bool, **kwargs: Any) -> DrQv2:
    policy_kwargs = {"features_extractor_kwargs": {"cnsn": cnsn}}
    return DrQv2("CnnPolicy", StillEnv(STACK, ACTIONS), buffer_size=2000, policy_kwargs=policy_kwargs, device=device, **kwargs)


def acting(device: str) -> Rows:
    """DrQv2.predict on one 9x84x84 observation"""
    observation = STACK.sample()
    models = {"bare": drqv2_model(device, False), "with CNSN": drqv2_model(device, True)}
    yield from race({name: partial(model.predict, observation) for name, model in models.items()}, rounds=500, warm_ups=20)


def netrand(device: str) -> Rows:
    """One iteration of PPO on IMPALA: 16 envs x 16 steps, then 3 epochs of 2 minibatches"""

    def make(algo: type[PPO], policy_kwargs: dict[str, Any], **kwargs: Any) -> Callable[[], Any]:
        env = make_vec_env(partial(StillEnv, spaces.Box(0, 255, (3, 64, 64), np.uint8), spaces.Discrete(15)), 16)
        policy_kwargs = {"net_arch": [], **policy_kwargs}
        kwargs |= {"n_steps": 16, "batch_size": 128, "n_epochs": 3, "policy_kwargs": policy_kwargs, "device": device}
        return partial(algo("CnnPolicy", env, **kwargs).learn, 1, reset_num_timesteps=False)

    def impala(**options: Any) -> dict[str, Any]:
        return {"features_extractor_class": VisGenExtractor, "features_extractor_kwargs": {"backbone": "impala", **options}}

    contenders = {
        "plain IMPALA": make(PPO, {"features_extractor_class": plain.Impala}),
        "our IMPALA": make(PPO, impala()),
        "NetRandPPO with FM, as published": make(NetRandPPO, impala(randomization={"residual": False}), per_env=False),
        "NetRandPPO with FM, our defaults": make(NetRandPPO, impala(randomization=True)),
    }
    yield from race(contenders, rounds=7)


def fill(buffer: ReplayBuffer, n: int) -> ReplayBuffer:
    frames = np.random.randint(256, size=(1, 3 * 1003, 84, 84), dtype=np.uint8)
    for step in range(n):
        start, done = 3 * (step % 1000), np.array([step % 1000 == 999])
        action = np.random.uniform(-1, 1, (1, 6))
        buffer.add(frames[:, start : start + 9], frames[:, start + 3 : start + 12], action, np.random.rand(1), done, [{}])
    return buffer


def drqv2(device: str, cnsn: bool) -> Rows:
    def ours(cuda_graph: bool = False, **acceleration: bool) -> Callable[[], Any]:
        model = drqv2_model(device, cnsn, cuda_graph=cuda_graph)
        model.set_logger(Logger(None, []))
        fill(model.replay_buffer, 2000)
        if acceleration:
            callback = AccelerationCallback(**acceleration)
            callback.init_callback(model)
            callback.on_training_start({}, {})
        return partial(model.train, 1, 256)

    replay = fill(NStepReplayBuffer(2000, STACK, ACTIONS, device, n_steps=3), 2000)
    contenders = {
        "plain": partial(plain.DrQv2(replay, cnsn).update, 256),
        "DrQv2": ours(),
        "DrQv2, compiled": ours(compile=True),
    }
    contenders["DrQv2, compiled, bfloat16"] = ours(compile=True, bfloat16=True)
    if device == "cpu":
        yield from race(contenders, rounds=5, as_speed=True)
    else:
        contenders["DrQv2, CUDA graph"] = ours(cuda_graph=True)
        contenders["DrQv2, all three"] = ours(cuda_graph=True, compile=True, bfloat16=True)
        yield from race(contenders, rounds=100, warm_ups=5, as_speed=True)


def update(device: str) -> Rows:
    """One DrQ-v2 update of 256x9x84x84, with sampling"""
    return drqv2(device, cnsn=False)


def update_cnsn(device: str) -> Rows:
    """The same with CNSN on both sides"""
    return drqv2(device, cnsn=True)


def distillation(device: str) -> Rows:
    """200 updates of robustify with its defaults, for PPO's NatureCNN on 64x9x64x64, beside release 0.1.0 from git"""

    def contender(folder: Path, stack: contextlib.ExitStack) -> Callable[[], Any]:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        process: Any = stack.enter_context(subprocess.Popen([sys.executable, "-uc", DISTIL, device], cwd=folder, **pipes))
        return lambda: (process.stdin.write("\n"), int(process.stdout.readline()))

    root = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        archive = subprocess.check_output(["git", "archive", RELEASE, "sb3_visgen"], cwd=root)
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        yield from race({"0.1.0": contender(Path(folder), stack), "now": contender(root, stack)}, rounds=5, as_speed=True)


def procgen(device: str) -> Rows:
    """50 steps of 64 Jumper games"""
    import envpool

    actions = np.random.randint(15, size=(50, 64))
    pool = envpool.make_gymnasium("JumperEasy-v0", num_envs=64, num_levels=200)
    with tempfile.TemporaryDirectory() as folder:
        config = str(find_config("ppo_baseline"))
        manager = ExperimentManager(
            argparse.Namespace(), "ppo", "VisGen/Procgen-jumper-v0", folder, eval_freq=-1, config=config
        )
        with contextlib.redirect_stdout(io.StringIO()):
            venv = manager.setup_experiment()[0].env
        pool.reset()
        venv.reset()
        contenders = {
            "bare envpool": lambda: list(map(pool.step, actions)),
            "under the zoo": lambda: list(map(venv.step, actions)),
        }
        yield from race(contenders, rounds=20, as_speed=True)
        venv.close()


def replay(device: str) -> Rows:
    """Sampling 256 three-step transitions"""
    buffers = {n: fill(FrameStackReplayBuffer(n, STACK, ACTIONS, device, n_steps=3, gamma=0.99), n) for n in (20_000, 200_000)}
    yield from race({f"from {n:,}": partial(buffer.sample, 256) for n, buffer in buffers.items()}, rounds=100)


def memory(device: str, seconds: float = 15.0) -> Rows:
    """Memory of each simulator and its helpers, after a warm-up and after three times as long again, with frequent resets"""
    for name, options in SIMULATORS:
        venv = envs.make_vec_env(f"VisGen/{name}-v0", seed=0, **options)
        sizes, steps = [], 0
        for duration in (seconds / 3, seconds):
            end = time.perf_counter() + duration
            while time.perf_counter() < end:
                venv.reset()
                for _ in range(10):
                    venv.step(np.array([venv.action_space.sample() for _ in range(venv.num_envs)]))
                steps += 10 * venv.num_envs
            sizes.append(sum(process.memory_info().rss for process in [psutil.Process(), *psutil.Process().children()]))
        venv.close()
        growth = f"{sizes[1] / sizes[0]:5.2f}x memory  {(sizes[1] - sizes[0]) / 1e6:+.1f} MB"
        yield f"{name} {options.get('split', '')}", f"{growth}, {steps:,} steps and {steps // 10:,} resets in all"


def main() -> None:
    sections = {f.__name__: f for f in (cnsn, acting, netrand, update, update_cnsn, distillation, procgen, replay, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=15.0, help="of each simulator's run in `memory`")
    args = parser.parse_args()
    print(f"torch {th.__version__} on {args.device}, {th.get_num_threads()} threads")
    for name in args.only:
        th.manual_seed(0)
        th.compiler.reset()
        print(f"\n{sections[name].__doc__}")
        for label, figures in memory(args.device, args.seconds) if name == "memory" else sections[name](args.device):
            print(f"  {label:34} {figures}", flush=True)


if __name__ == "__main__":
    main()
