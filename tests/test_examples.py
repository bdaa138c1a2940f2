"""The scripts in examples/, and the Python samples in the docs."""

import importlib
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
from sb3_visgen.cli import main, sweep
from sb3_visgen.experiments.training.configs import read_entry

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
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
    robustify = sb3_visgen.robustify
    monkeypatch.setattr(
        sb3_visgen, "robustify", lambda *args, **kwargs: robustify(*args[:2], **kwargs | dict(gradient_steps=1, n_states=20))
    )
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
    jobs = []
    monkeypatch.setattr(sweep, "run_locally", lambda todo, *args: jobs.extend(todo))
    monkeypatch.chdir(tmp_path)
    main(subprocess.check_output(["bash", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()[1:])
    assert jobs
    for job in jobs:
        assert read_entry(job.config, job.env) and (f"\n{job.env}:" in job.config.read_text()) == job.env.startswith("VisGen/")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", PAGES[page]):
        name, _, anchor = target.partition("#")
        path = (ROOT if page == "README.md" else ROOT / "docs") / (name or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def test_the_api_page_lists_the_public_names():
    page = PAGES["api.md"].split("## For maintainers")[0]
    names = {name for row in re.findall(r"(?m)^\| (`.*?) \| \[", page) for name in re.findall(r"`(\w+)`", row)}
    modules = dict(re.findall(r"(?m)^\| `([\w.]+)` \| (`.*) \|", page))
    assert names | modules.keys() >= set(sb3_visgen.__all__) >= names
    for module, row in modules.items():
        exported = importlib.import_module(f"sb3_visgen.{module}").__all__
        assert set(re.findall(r"`(\w+)`", row)) == set(exported) - {"analysis"} - names


def test_each_extension_takes_under_30_lines():
    assert len(SAMPLES["extending.md"]) >= 3 and max(sample.count("\n") for sample in SAMPLES["extending.md"]) < 30
