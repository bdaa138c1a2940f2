"""
What the methods cost, as ratios to plain PyTorch or stock SB3.

The contenders of a comparison take turns, and a ratio is the median over these rounds. Run it on an idle machine.
"""

import argparse
import contextlib
import io
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import counting
import env_speed
import gymnasium as gym
import numpy as np
import pandas as pd
import plain
import provenance
import psutil
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from sb3_visgen import (
    AccelerationCallback,
    CNSNExtractor,
    DrQv2,
    FrameStackReplayBuffer,
    NetRandPPO,
    RobustTrainingCallback,
    VisGenExtractor,
    envs,
    robustify,
)
from sb3_visgen.devices import has_fast_bfloat16
from sb3_visgen.experiments.training.configs import find_config, read_entry
from sb3_visgen.experiments.training.manager import Manager
from sb3_visgen.policies import VisGenPolicy
from sb3_visgen.storage.files import atomic_write

# Each case, with the value of each of its measures
Rows = Iterator[tuple[str, dict[str, float]]]
Contenders = dict[str, Callable[[], Any]]
# The decimals and the unit of each measure
MEASURES = {
    "Duration": (1, " ms"),
    "Relative time": (2, "×"),
    "Relative speed": (2, "×"),
    "Relative peak memory": (2, "×"),
    "Size of a step": (1, " kB"),
    "Slow-down of an update": (1, "%"),
    "Steps per second": (0, ""),
    "Updates per second": (0, ""),
    "Growth": (1, " MB"),
    "Steps": (0, ""),
    "Operations": (0, ""),
    "Waits": (0, ""),
}
COLUMNS = ["section", "case", "measure", "value", "unit", "device", "threads", "torch", "commit"]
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


@dataclass(frozen=True)
class Options:
    device: str
    tiny: bool
    seconds: float

    def size(self, full: int, tiny: int = 2) -> int:
        return tiny if self.tiny else full

    @property
    def has_bfloat16(self) -> bool:
        """Without it, the callback stays in float32."""
        return has_fast_bfloat16(th.device(self.device))


class StillEnv(gym.Env):
    """Costs nothing, so that no simulator's time hides a learner's."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.image = observation_space.sample()

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict]:
        return self.image, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.image, np.random.rand(), False, False, {}


def take_turns(contenders: Contenders, options: Options, rounds: int, warm_ups: int = 1) -> dict[str, np.ndarray]:
    """The seconds that each contender takes in each round."""
    warm_ups = options.size(warm_ups, 0)
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm_ups + options.size(rounds, 1)):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            if th.cuda.is_initialized():
                th.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: np.array(times[warm_ups:]) for name, times in seconds.items()}


def race(contenders: Contenders, options: Options, rounds: int, warm_ups: int = 1, as_speed: bool = False) -> Rows:
    """Each contender's time as a multiple of the first one's, or else its speed."""
    seconds = take_turns(contenders, options, rounds, warm_ups)
    base = next(iter(seconds.values()))
    for name, times in seconds.items():
        ratio = {"Relative speed": np.median(base / times)} if as_speed else {"Relative time": np.median(times / base)}
        yield name, {"Duration": 1000 * np.median(times), **ratio}


def with_counts(rows: Rows, contenders: Contenders, options: Options, n_updates: int = 1) -> Rows:
    for name, values in rows:
        yield name, values | counting.count(contenders[name], options.device, n_updates)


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


def cnsn(options: Options) -> Rows:
    """Forward and backward of the drqv2 encoder on 128x9x84x84, with all four CrossNorms active"""
    device, n_rows = options.device, options.size(128)
    images, gradient = th.rand(n_rows, *STACK.shape, device=device), th.randn(n_rows, 32 * 35 * 35, device=device)
    compiled = CNSNExtractor(STACK, "drqv2", project=False, published=True)
    compiled.compile(fullgraph=True)
    encoders = {
        "Plain PyTorch, without CNSN": plain.Encoder(),
        "Plain PyTorch, with CNSN": plain.Encoder(cnsn=True),
        "`VisGenExtractor`, without CNSN": VisGenExtractor(STACK, "drqv2", project=False),
        "`CNSNExtractor`": CNSNExtractor(STACK, "drqv2", project=False, published=True),
        "`CNSNExtractor`, compiled": compiled,
    }
    passes = {name: partial(lambda net: net(images).backward(gradient), net.to(device)) for name, net in encoders.items()}
    times = dict(race(passes, options, rounds=15, warm_ups=2))
    peaks = [peak_bytes(run, device) for run in passes.values()]
    for name, peak in zip(passes, peaks, strict=True):
        yield name, {**times[name], "Relative peak memory": peak / peaks[0]}


def drqv2_model(device: str, cnsn: bool, **kwargs: Any) -> DrQv2:
    policy_kwargs = {"features_extractor_kwargs": {"cnsn": cnsn, "published": True}}
    return DrQv2("CnnPolicy", StillEnv(STACK, ACTIONS), buffer_size=2000, policy_kwargs=policy_kwargs, device=device, **kwargs)


def acting(options: Options) -> Rows:
    """DrQv2.predict on one 9x84x84 observation"""
    observation = STACK.sample()
    models = {"Without CNSN": drqv2_model(options.device, False), "With CNSN": drqv2_model(options.device, True)}
    yield from race({name: partial(model.predict, observation) for name, model in models.items()}, options, 300, warm_ups=20)


def netrand(options: Options) -> Rows:
    """One iteration of PPO on IMPALA, with every draw randomized: 16 envs x 8 steps, then 3 epochs of one minibatch"""
    n_envs = options.size(16)

    def make(algo: type[PPO], policy_kwargs: dict[str, Any], **kwargs: Any) -> Callable[[], Any]:
        env = make_vec_env(partial(StillEnv, spaces.Box(0, 255, (3, 64, 64), np.uint8), spaces.Discrete(15)), n_envs)
        kwargs |= {"n_steps": 8, "batch_size": 8 * n_envs, "n_epochs": 3, "device": options.device}
        model = algo("CnnPolicy", env, policy_kwargs={"net_arch": [], **policy_kwargs}, **kwargs)
        return partial(model.learn, 1, reset_num_timesteps=False)

    def impala(**kwargs: Any) -> dict[str, Any]:
        return {"features_extractor_class": VisGenExtractor, "features_extractor_kwargs": {"backbone": "impala", **kwargs}}

    randomized = partial(make, NetRandPPO, impala(randomization=True), published=True, per_env=True, clean_prob=0.0)
    contenders = {
        "`PPO` with `VisGenExtractor`": make(PPO, impala()),
        "`PPO` with IMPALA in plain PyTorch": make(PPO, {"features_extractor_class": plain.Impala}),
        "`NetRandPPO`, with FM on every sample as published": randomized(),
        "`NetRandPPO(fm_share=0.5)`": randomized(fm_share=0.5),
        "`NetRandPPO(fm_share=0.25)`": randomized(fm_share=0.25),
    }
    yield from with_counts(race(contenders, options, rounds=6), contenders, options, n_updates=3)


def robust_training(options: Options) -> Rows:
    """Four iterations of PPO on Collect, with the settings of ppo_baseline"""
    env_id = "VisGen/Collect-v0"
    entry = read_entry(find_config("ppo_baseline"), env_id)
    settings = {key: value for key, value in entry.items() if key not in ("policy", "n_timesteps", "n_envs")}

    n_steps = options.size(4, 1) * entry["n_envs"] * entry["n_steps"]

    def make(callback: RobustTrainingCallback | None) -> Callable[[], Any]:
        model = PPO(VisGenPolicy, envs.make_vec_env(env_id, n_envs=entry["n_envs"]), device=options.device, **settings)
        return partial(model.learn, n_steps, callback, reset_num_timesteps=False)

    contenders = {"`PPO`": make(None), "With `RobustTrainingCallback`, fully on": make(RobustTrainingCallback(warmup=(0, 0)))}
    n_updates = n_steps // entry["batch_size"] * entry["n_epochs"]
    yield from with_counts(race(contenders, options, rounds=5), contenders, options, n_updates)


def fill(buffer: ReplayBuffer, n: int) -> ReplayBuffer:
    frames = np.random.randint(256, size=(1, 3 * 1003, 84, 84), dtype=np.uint8)
    for step in range(n):
        start, done = 3 * (step % 1000), np.array([step % 1000 == 999])
        action = np.random.uniform(-1, 1, (1, 6))
        buffer.add(frames[:, start : start + 9], frames[:, start + 3 : start + 12], action, np.random.rand(1), done, [{}])
    return buffer


def updater(options: Options, cnsn: bool, cuda_graph: bool | None = None, **acceleration: bool) -> Callable[[], Any]:
    """Makes one update of our DrQ-v2 each time that it is called."""
    model = drqv2_model(options.device, cnsn, cuda_graph=cuda_graph)
    model.set_logger(Logger(None, []))
    fill(model.replay_buffer, options.size(2000, 20))
    if acceleration:
        callback = AccelerationCallback(**acceleration)
        callback.init_callback(model)
        callback.on_training_start({}, {})
    return partial(model.train, 1, options.size(256))


def race_updates(contenders: Contenders, options: Options) -> Rows:
    rounds, warm_ups = (30, 8) if options.device == "cuda" else (4, 1)  # A CUDA graph is captured only after some.
    return race(contenders, options, rounds, warm_ups, as_speed=True)


def plain_buffer(options: Options) -> NStepReplayBuffer:
    return fill(NStepReplayBuffer(2000, STACK, ACTIONS, options.device, n_steps=3), options.size(2000, 20))


def update(options: Options) -> Rows:
    """One DrQ-v2 update of 256x9x84x84, with sampling"""
    buffer = plain_buffer(options)
    for with_cnsn, suffix in [(False, ""), (True, " with CNSN")]:
        contenders = {f"Plain PyTorch{suffix}": partial(plain.DrQv2(buffer, with_cnsn).update, options.size(256))}
        if options.device == "cuda":
            contenders[f"`DrQv2`{suffix}, `cuda_graph=False`"] = updater(options, with_cnsn, cuda_graph=False)
        contenders[f"`DrQv2`{suffix}"] = updater(options, with_cnsn)
        if options.has_bfloat16:
            contenders[f"`DrQv2`{suffix}, in bfloat16"] = updater(options, with_cnsn, bfloat16=True)
        yield from with_counts(race_updates(contenders, options), contenders, options)


def compiled_update(options: Options) -> Rows:
    """The same update with CNSN, compiled"""
    contenders = {"Plain PyTorch with CNSN": partial(plain.DrQv2(plain_buffer(options), True).update, options.size(256))}
    contenders["`DrQv2` with CNSN, compiled"] = updater(options, True, compile=True)
    if options.has_bfloat16:
        contenders["`DrQv2` with CNSN, compiled, in bfloat16"] = updater(options, True, compile=True, bfloat16=True)
    yield from race_updates(contenders, options)


def stacked_collect(n_frames: int, side: int, split: str = "train") -> gym.Env:
    space = spaces.Box(0, 255, (3 * n_frames, side, side), np.uint8)
    env = gym.wrappers.FrameStackObservation(gym.make("VisGen/Collect-v0", image_size=side, split=split), n_frames)
    return gym.wrappers.TransformObservation(env, lambda x: x.transpose(0, 3, 1, 2).reshape(space.shape), space)


def predictor(model: PPO, env: gym.Env) -> Callable[[], Any]:
    """Acts on the next observation of some random play each time that it is called."""
    observations = [env.reset(seed=0)[0]]
    env.action_space.seed(0)
    for _ in range(100):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        observations.append(env.reset()[0] if terminated or truncated else observation)
    in_turn = itertools.cycle(observations)
    return lambda: model.predict(next(in_turn), deterministic=True)


def front_end(options: Options) -> Rows:
    """PPO.predict with NatureCNN on one observation of Collect after another"""
    for name, size in {"One 64×64 frame": (1, 64), "Three 84×84 frames": (3, 84)}.items():
        seen, changed = (stacked_collect(*size, split) for split in ("train", "color_hard"))
        model = PPO("CnnPolicy", seen, n_steps=64, device=options.device)
        robust = robustify(
            model, seen, options.size(200), n_states=options.size(1000, 20), n_eval_episodes=0, progress_bar=False
        )
        contenders = {
            f"{name}, with no front end": predictor(model, seen),
            f"{name} in the seen look": predictor(robust, seen),
            f"{name} in new colours": predictor(robust, changed),
        }
        yield from race(contenders, options, rounds=300, warm_ups=20)


def distillation(options: Options) -> Rows:
    """robustify with its defaults, for PPO's NatureCNN on stacks of three frames of Collect, with its start"""
    env, n_updates = stacked_collect(3, 64), options.size(200)
    model = PPO("CnnPolicy", env, n_steps=64, device=options.device)
    distil = partial(robustify, model, env, n_states=20, n_eval_episodes=0, progress_bar=False)
    distil(2)
    start = time.perf_counter()
    distil(n_updates)
    rate = n_updates / (time.perf_counter() - start)
    # The difference of two runs leaves the start out.
    short, long = (counting.count(partial(distil, n), options.device) for n in (2, 2 + options.size(25)))
    yield "`robustify`", {"Updates per second": rate, **{key: (long[key] - short[key]) / options.size(25) for key in long}}


def replay(options: Options) -> Rows:
    """Sampling 256 three-step transitions"""
    sizes = (5000, 50_000) if not options.tiny else (10, 100)
    buffers = {n: fill(FrameStackReplayBuffer(n, STACK, ACTIONS, options.device, n_steps=3, gamma=0.99), n) for n in sizes}
    yield from race({f"From {n:,} steps": partial(buffer.sample, 256) for n, buffer in buffers.items()}, options, rounds=100)


def stored_bytes(buffer: FrameStackReplayBuffer) -> float:
    """The memory of one step: its frame, and its row in each of the buffer's own arrays."""
    (store,) = buffer._stores.values()
    frames, n_used = store._frames, store._frames.n_used
    pixels = sum(map(sys.getsizeof, frames._packed[:n_used])) if store._compress else frames.array[:n_used].nbytes
    return pixels / buffer.size() + sum(array[0].nbytes for array in vars(buffer).values() if isinstance(array, np.ndarray))


def compression(options: Options) -> Rows:
    """Replay with `compress=True` after 200 random steps of DMC, and the time that its sampling adds to a DrQ-v2 update"""
    n_steps, batch_size = options.size(200, 5), options.size(256)
    update_seconds = np.median(take_turns({"update": updater(options, False)}, options, rounds=3)["update"])
    for task in ["cartpole-swingup", "finger-spin", "cheetah-run", "walker-walk"][: options.size(4, 1)]:
        venv = envs.make_vec_env(f"VisGen/DMC-{task}-v0", seed=0)
        make = partial(FrameStackReplayBuffer, n_steps, STACK, venv.action_space, options.device, n_steps=3, gamma=0.99)
        raw, packed, observation = make(), make(compress=True), venv.reset()
        venv.action_space.seed(0)
        for _ in range(n_steps):
            following, *outcome = venv.step(action := venv.action_space.sample()[None])
            for buffer in (raw, packed):
                buffer.add(observation, following, action, *outcome)
            observation = following
        venv.close()
        # A few percent of an update are lost in its noise, so the part that differs is timed alone.
        samplers = {"raw": partial(raw.sample, batch_size), "packed": partial(packed.sample, batch_size)}
        seconds = take_turns(samplers, options, rounds=10)
        slow_down = 100 * np.median(seconds["packed"] - seconds["raw"]) / update_seconds
        yield task.replace("-", " "), {"Size of a step": stored_bytes(packed) / 1000, "Slow-down of an update": slow_down}
    yield "Any task, not compressed", {"Size of a step": stored_bytes(raw) / 1000}


def environments(options: Options) -> Rows:
    """Steps of each environment under random actions"""
    for name, case in list(env_speed.CASES.items())[: options.size(len(env_speed.CASES))]:
        yield name, {"Steps per second": env_speed.steps_per_second(*case, seconds=0.1 if options.tiny else 2.0)}


def procgen(options: Options) -> Rows:
    """50 steps of 64 Jumper games"""
    import envpool

    actions = np.random.randint(15, size=(50, 64))
    pool = envpool.make_gymnasium("JumperEasy-v0", num_envs=64, num_levels=200)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        arguments = argparse.Namespace(), "ppo", "VisGen/Procgen-jumper-v0", folder
        ours: dict[str, Any] = {"cleanup": cleanup, "checkpoint_every": -1, "resume": False, "any_seed": True}
        manager = Manager(*arguments, eval_freq=-1, config=str(find_config("ppo_baseline")), **ours)
        with contextlib.redirect_stdout(io.StringIO()):
            venv = manager.setup_experiment()[0].env
        pool.reset()
        venv.reset()
        contenders = {
            "envpool alone": lambda: list(map(pool.step, actions)),
            "Under `sb3-visgen train`": lambda: list(map(venv.step, actions)),
        }
        yield from race(contenders, options, rounds=15, as_speed=True)
        venv.close()


def startup(options: Options) -> Rows:
    """A new process that prints the command's help"""
    command = partial(subprocess.check_output, [sys.executable, "-m", "sb3_visgen", "--help"])
    yield "`sb3-visgen --help`", {"Duration": 1000 * np.median(take_turns({"help": command}, options, rounds=5)["help"])}


def memory(options: Options) -> Rows:
    """Memory of each simulator and its helpers, after a warm-up and after three times as long again, with frequent resets"""
    for name, kwargs in SIMULATORS:
        venv = envs.make_vec_env(f"VisGen/{name}-v0", seed=0, **kwargs)
        sizes, steps = [], 0
        for duration in (options.seconds / 3, options.seconds):
            end = time.perf_counter() + duration
            while time.perf_counter() < end:
                venv.reset()
                for _ in range(10):
                    venv.step(np.array([venv.action_space.sample() for _ in range(venv.num_envs)]))
                steps += 10 * venv.num_envs
            sizes.append(sum(process.memory_info().rss for process in [psutil.Process(), *psutil.Process().children()]))
        venv.close()
        yield f"{name} {kwargs.get('split', '')}".strip(), {"Growth": (sizes[1] - sizes[0]) / 1e6, "Steps": steps}


METHODS = (robust_training, distillation, front_end, cnsn, acting, netrand, update)
USUAL = (*METHODS, replay, compression, environments, procgen, startup)
SECTIONS = {section.__name__: section for section in (*USUAL, compiled_update, memory)}


def save(path: Path, section: str, rows: list[list[Any]]) -> None:
    """Replace one section of the file, and keep the others."""
    earlier = pd.read_csv(path, dtype=str, keep_default_na=False) if path.exists() else pd.DataFrame(columns=COLUMNS)
    with atomic_write(path) as draft:
        pd.concat([earlier[earlier["section"] != section], pd.DataFrame(rows, columns=COLUMNS)]).to_csv(draft, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [section.__name__ for section in USUAL]
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS, default=usual, help="default: all but the last two, which are slow"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--csv", type=Path, help="save each section here as it ends, in place of its earlier figures")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs, at small sizes and with no compiler")
    parser.add_argument("--seconds", type=float, default=15.0, help="of each simulator's run in `memory`")
    args = parser.parse_args()
    if args.device == "cuda" and not th.cuda.is_available():
        parser.error(f"torch {th.__version__} finds no CUDA device")
    device = provenance.processor(args.device) + " (tiny sizes)" * args.tiny
    machine = [device, th.get_num_threads(), th.__version__, provenance.commit()]
    print("On {}, with {} threads and torch {}, at commit {}".format(*machine))
    if args.tiny:
        th.compiler.set_stance("force_eager")
    for name in args.only:
        th.manual_seed(0)
        th.compiler.reset()
        print(f"\n{SECTIONS[name].__doc__}", flush=True)
        rows = []
        for case, values in SECTIONS[name](Options(args.device, args.tiny, args.seconds)):
            cells = [(key, f"{value:.{MEASURES[key][0]}f}", MEASURES[key][1]) for key, value in values.items()]
            print(f"  {case:52}", *(f"{key}: {value}{unit}" for key, value, unit in cells), sep="  ", flush=True)
            rows += [[name, case, *cell, *machine] for cell in cells]
        if args.csv:
            save(args.csv, name, rows)


if __name__ == "__main__":
    main()
