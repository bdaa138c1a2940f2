"""The scripts and the notebook in examples/, and the samples and links in the docs."""

import importlib
import inspect
import json
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

import sb3_visgen
from sb3_visgen import cli
from sb3_visgen.cli import sweep
from sb3_visgen.experiments.training.configs import read_entry

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
NOTEBOOK = "examples/car_racing.ipynb"
SAMPLES = {name: re.findall(r"```python\n(.*?)```", text, re.S) for name, text in PAGES.items()}


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", ["cnsn.py", "network_randomization.py"])
@pytest.mark.slow
def test_training_examples(name, run_example):
    assert "color_hard" in run_example(name, 1)


@pytest.mark.slow
def test_the_random_convolution_removes_the_colour_bias(run_example):
    lines = run_example("color_bias.py", "--seeds", 1, "--steps", 400).splitlines()[1:]
    unseen = {line[:20].strip(): float(line[34:].split()[0]) for line in lines}
    assert unseen["plain"] < 10 and unseen["random convolution"] > 50


def test_colour_bias_on_a_folder(run_example, tmp_path):
    for part in ("train", "test"):
        for name, color in (("cats", "black"), ("dogs", "white")):
            (tmp_path / part / name).mkdir(parents=True)
            Image.new("L", (30, 20), color).save(tmp_path / part / name / "1.JPG")
    assert re.search(r"plain +100.0 .* 100.0", run_example("color_bias.py", "--data", tmp_path, "--seeds", 1, "--steps", 10))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", [page for page, samples in SAMPLES.items() if samples])
@pytest.mark.slow
def test_samples_run(page, require, monkeypatch, tmp_path):
    """The samples of a page run in turn, with every budget cut to almost nothing."""

    trained = []

    def cut(learn):
        def short(model, total_timesteps, *args, **kwargs):
            if isinstance(model, OnPolicyAlgorithm):
                model.n_steps = model.rollout_buffer.buffer_size = 4
            trained.append(learn(model, 4, *args, **kwargs))
            return model

        return short

    for family in (OnPolicyAlgorithm, OffPolicyAlgorithm):
        monkeypatch.setattr(family, "learn", cut(family.learn))

    def limit(name, **budget):
        """Replace these arguments, by position or by name, and pass on all others."""
        function = getattr(sb3_visgen, name)

        def limited(*args, **kwargs):
            call = inspect.signature(function).bind(*args, **kwargs)
            call.arguments.update(budget)
            return function(*call.args, **call.kwargs)

        assert budget.keys() <= inspect.signature(function).parameters.keys()
        monkeypatch.setattr(sb3_visgen, name, limited)

    limit("robustify", gradient_steps=1, n_states=20, n_eval_episodes=0)  # Its checks may rightly reject so poor a copy.
    limit("evaluate_generalization", n_eval_episodes=2)
    limit("compare", n_eval_episodes=2)
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for sample in SAMPLES[page]:
        for env_id in re.findall(r"VisGen/[\w-]+", sample):
            require(env_id)
        before = len(trained)
        exec(sample, namespace)
        assert len(trained) - before >= sample.count(".learn(")
    for model in trained:
        action = model.predict(model.observation_space.sample())[0]
        assert model.num_timesteps >= 4 and model.action_space.contains(action[()])


@pytest.mark.parametrize(
    "command", [line for text in PAGES.values() for line in re.findall(r"(?m)^sb3-visgen sweep (?:.*\\\n)*.*", text)]
)
@pytest.mark.slow
def test_documented_sweeps_have_configs_for_their_envs(command, monkeypatch, tmp_path):
    """The jobs are only planned, so that a command with --slurm submits nothing."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "DMC_GB").mkdir()  # The reader's own copy of the data.
    arguments = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()[2:]
    jobs = sweep.plan_jobs(sweep.parse(arguments))
    assert jobs
    for job in jobs:
        assert read_entry(job.config, job.env) and (f"\n{job.env}:" in job.config.read_text()) == job.env.startswith("VisGen/")


@pytest.mark.slow
def test_the_notebook_runs(require, monkeypatch, tmp_path):
    require("Box2D")
    require("onnxruntime")
    notebook = require("nbformat").read(ROOT / NOTEBOOK, as_version=4)
    monkeypatch.setenv("QUICK", "1")
    require("nbclient").execute(notebook, cwd=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} >= {"car_robust.zip", "car_robust.onnx", "car_comparison.html"}
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("random colours" in data.get("text/html", "") and "after" in data["text/html"] for data in shown)


def test_the_notebook_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in json.loads((ROOT / NOTEBOOK).read_text())["cells"])


@pytest.mark.parametrize("page", [*PAGES, NOTEBOOK])
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", (ROOT / page).read_text()):
        name, _, anchor = target.partition("#")
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def test_the_home_page_links_to_every_page():
    linked = set(re.findall(r"\]\((\w+\.md)", PAGES["docs/index.md"]))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")} - {"index.md", "changelog.md", "contributing.md"}


def test_the_api_pages_list_each_public_name_once():
    pages = "".join(text for page, text in PAGES.items() if page.startswith("docs/api/"))
    listed = [pkgutil.resolve_name(name) for name in re.findall(r"(?m)^\| `(sb3_visgen\.[\w.]+)` \|", pages)]
    modules = ["", ".augmentations", ".envs", ".evaluation", ".evaluation.analysis", ".export", ".layers", ".policies"]
    modules += [".robust", ".diagnosis"]
    exported = {
        getattr(module, name)
        for module in (importlib.import_module(f"sb3_visgen{end}") for end in modules)
        for name in module.__all__
    }
    assert set(listed) == set(filter(callable, exported)) and len(listed) == len(set(listed))
    assert [target for target in listed if not target.__doc__] == []


def test_the_api_page_lists_the_commands():
    rows = re.findall(r"(?m)^\| (`.*?) \|", PAGES["docs/api.md"])
    assert {name for row in rows for name in re.findall(r"`([\w-]+)`", row)} == set(cli._COMMANDS)
