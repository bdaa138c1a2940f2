"""Bare policies, modules, and front ends before functions and ONNX graphs."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from torch import distributions

from sb3_visgen import export_agent, robustify
from sb3_visgen.cli import main
from sb3_visgen.distillation.run_time import unfamiliarity
from tests.support.models import IMAGE, NoiseEnv
from tests.support.recordings import QUICK, Greedy, Net, frames, with_front_end, write_onnx

pytestmark = [pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"), pytest.mark.slow]

FRAMES = frames(5)
IMAGES = th.tensor(FRAMES).float()


@pytest.fixture
def run(require):
    """Opens a file as its users do."""

    def run_file(path, **inputs):
        if path.suffix == ".onnx":
            return require("onnxruntime").InferenceSession(path).run(None, inputs)
        module = th.jit.load(path) if path.suffix == ".pt" else th.export.load(path).module()
        return [output.detach().numpy() for output in module(*map(th.tensor, inputs.values()))]

    require("onnxscript")
    return run_file


def test_a_bare_policy(run, tmp_path):
    policy = with_front_end(PPO("CnnPolicy", NoiseEnv()).policy)
    result = export_agent(policy, tmp_path / "agent.pt", channels_last=True)
    action, _ = run(result.path, observation=FRAMES.transpose(0, 2, 3, 1))
    assert np.array_equal(action, policy.predict(FRAMES, deterministic=True)[0])


@pytest.mark.parametrize(
    ("make", "suffix"),
    [(Net, ".onnx"), (Net, ".pt"), (Net, ".pt2"), (Greedy, ".pt")]
    + [(lambda: th.jit.script(Net()), suffix) for suffix in (".onnx", ".pt")],
)
def test_a_module_with_a_front_end(make, suffix, run, tmp_path):
    robust = with_front_end(make())
    result = export_agent(robust, tmp_path / f"agent{suffix}")
    assert result.inputs == {"observation": ((3, 36, 36), "uint8")} and list(result.outputs) == ["output"]
    np.testing.assert_allclose(run(result.path, observation=FRAMES)[0], robust(IMAGES).detach(), atol=1e-4)


def test_a_plain_module_needs_an_example(run, tmp_path):
    class Arm(Net):
        def forward(self, observations):
            scores = super().forward(observations["camera"]) + observations["joints"]
            return {"choice": distributions.Categorical(logits=scores), "joints": (scores.tanh(), scores.sum(1))}

    module, example = Arm(), {"camera": IMAGES[:1], "joints": np.zeros((1, 3), np.float32)}
    with pytest.raises(ValueError, match="as `example`"):
        export_agent(module, tmp_path / "agent.onnx")
    result = export_agent(module, tmp_path / "agent.onnx", example=example)
    assert module.training and list(result.outputs) == ["choice", "output_joints_0", "output_joints_1"]
    choice, *_ = run(result.path, camera=IMAGES.numpy(), joints=np.ones((5, 3), np.float32))
    np.testing.assert_allclose(choice, module.eval()({"camera": IMAGES, "joints": 1})["choice"].logits.detach(), atol=1e-4)


def test_a_module_that_draws_random_numbers_is_refused(tmp_path):
    class Noisy(Net):
        def forward(self, images):
            return th.normal(super().forward(images), 1.0)

    with pytest.raises(ValueError, match="differs from the model's"):
        export_agent(Noisy(), tmp_path / "agent.pt", example=FRAMES)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("batch_size", "opset", "align"), [(None, 11, True), (1, 20, False)])
def test_an_onnx_file_keeps_its_inputs_and_outputs(batch_size, opset, align, run, tmp_path):
    net = Net()
    robust = with_front_end(write_onnx(tmp_path / "original.onnx", net, batch_size, opset), align=align)
    result = export_agent(robust, tmp_path / "robust.onnx")
    assert result.inputs == {"pixels": ((3, 36, 36), "float32")} and result.outputs == {"scores": ((3,), "float32")}
    images = IMAGES[:batch_size]
    (scores,) = run(result.path, pixels=images.numpy())
    np.testing.assert_allclose(scores, net(robust.front_end(images)).detach(), atol=1e-4)
    assert not np.allclose(scores, net(images).detach(), atol=1e-2)
    with pytest.raises(ValueError, match="can only be exported to one"):
        export_agent(robust, tmp_path / "robust.pt")


def test_our_own_onnx_file_of_a_dict(run, tmp_path):
    space = spaces.Dict(camera=IMAGE, gear=spaces.Discrete(3), speed=spaces.Box(-1, 1, (2,)))
    model = PPO("MultiInputPolicy", NoiseEnv(space))
    robust = with_front_end(export_agent(model, tmp_path / "original.onnx").path, space)
    inputs = {"camera": FRAMES, "gear": np.arange(5) % 3, "speed": np.zeros((5, 2), np.float32)}
    action, _ = run(export_agent(robust, tmp_path / "robust.onnx").path, **inputs)
    assert np.array_equal(action, model.predict(robust.repaired(inputs), deterministic=True)[0])


def test_of_a_function_only_the_front_end_is_written(run, tmp_path):
    stacks = frames(5, (2, 36, 36, 3))
    robust = with_front_end(lambda images: images, spaces.Box(0, 255, stacks.shape[1:], np.uint8))
    result = export_agent(robust, tmp_path / "front_end.pt")
    assert result.outputs == {"repaired_observation": ((2, 36, 36, 3), "uint8")}
    assert np.abs(run(result.path, observation=stacks)[0] - robust(stacks).astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [("sb3", ".onnx"), ("sb3", ".pt2"), ("module", ".pt"), ("script", ".onnx"), ("function", ".pt"), ("graph", ".onnx")],
)
def test_the_last_output_can_be_the_score_of_unfamiliarity(kind, suffix, run, tmp_path):
    make = {
        "sb3": lambda: PPO("CnnPolicy", NoiseEnv()),
        "module": Net,
        "script": lambda: th.jit.script(Net()),
        "function": lambda: lambda images: images.mean((2, 3)),
        "graph": lambda: write_onnx(tmp_path / "original.onnx"),
    }
    robust = robustify(make[kind](), frames(), against="camera" if kind == "sb3" else "lighting", **QUICK)
    result = export_agent(robust, tmp_path / f"agent{suffix}", unfamiliarity=True)
    ((name, (_, dtype)),) = result.inputs.items()
    images = FRAMES.astype(dtype)
    images[0] = 0
    images[1, 0, 0, 0] = np.nan if kind == "graph" else 0
    *others, scores = run(result.path, **{name: images})
    assert others and list(result.outputs.items())[-1] == ("unfamiliarity", ((), "float32")) and scores[0] > 1
    np.testing.assert_allclose(scores, unfamiliarity(robust, images), rtol=1e-3)


@pytest.mark.parametrize(("kind", "suffix"), [("sb3", ".pt"), ("module", ".pt"), ("module", ".pt2"), ("module", ".onnx")])
def test_a_file_moves_some_frames_back_and_leaves_others_as_its_agent_does(kind, suffix, run, tmp_path):
    th.manual_seed(0)
    robust = robustify(Net() if kind == "module" else PPO("CnnPolicy", NoiseEnv()), frames(), **QUICK)
    (repair,) = robust.front_end.repairs if kind == "module" else robust.policy.features_extractor.front_ends
    for look in repair.alignment.looks:
        th.nn.init.zeros_(look[-1].weight), th.nn.init.zeros_(look[-1].bias)
    repair.alignment.allow_for(th.zeros(()))  # It has allowed for the errors of its trained weights.
    with th.no_grad():  # Blank frames stay, and others move.
        look[-1].weight.normal_(0, 0.2)
        look[-1].bias.copy_(-look(th.zeros(1, look[0].in_channels, 32, 32))[0])
    images = FRAMES.copy()
    images[0] = 0
    is_moved = (repair.pose(th.tensor(images)[:, None] / 255) != repair.alignment.unmoved).any(1)
    assert not is_moved[0] and is_moved[1:].all()

    result = export_agent(robust, tmp_path / f"agent{suffix}", unfamiliarity=True)
    ((name, (_, dtype)),) = result.inputs.items()
    first, *_, scores = run(result.path, **{name: images.astype(dtype)})
    wanted = robust(th.tensor(images)).detach() if kind == "module" else robust.predict(images, deterministic=True)[0]
    np.testing.assert_allclose(first, wanted, atol=1e-4)
    np.testing.assert_allclose(scores, unfamiliarity(robust, images), rtol=1e-3)


def test_the_score_repairs_no_frame_again_and_is_checked(monkeypatch, tmp_path):
    robust = robustify(Net(), frames(), **QUICK)
    paths = [export_agent(robust, tmp_path / f"{wanted}.pt2", unfamiliarity=wanted).path for wanted in (False, True)]
    plain, scored = (str(th.export.load(path).graph).count("aten.conv2d") for path in paths)
    assert plain == scored > 1
    monkeypatch.setattr("sb3_visgen.export.unfamiliarity.highest", lambda scores: scores[0] + th.rand_like(scores[0]))
    with pytest.raises(ValueError, match="`unfamiliarity` differs"):
        export_agent(robust, tmp_path / "agent.pt", unfamiliarity=True)


def test_the_command_adds_the_score_when_asked(capsys, tmp_path):
    th.save(robustify(Net(), frames(), **QUICK), tmp_path / "robust.pt")
    main(["export", str(tmp_path / "robust.pt"), "-o", str(tmp_path / "agent.pt"), "--unfamiliarity"])
    assert capsys.readouterr().out.splitlines()[-1].split() == ["unfamiliarity", "float32", "(batch)"]
