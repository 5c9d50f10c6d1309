import dataclasses

import pytest

import purerl
from purerl.cli import main, training


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training.devices, "use_all_cores", lambda count: None)

    def command(line):
        try:
            main(line.split())
            code = 0
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return command


def test_train_then_resume_eval_plot_and_render(run, tmp_path):
    flags = "--total-timesteps 2e3 --hidden-sizes 8 4 --layer-norm "
    flags += "--no-normalize-values --max-grad-norm None"
    code, out, _ = run(
        f"train A2C --env CartPole-v1 {flags} "
        "--env-kwargs gravity=5 --seeds 3,4 --sweep gamma=0.9,0.99 --out r"
    )
    assert code == 0 and "steps/s" in out
    loaded = purerl.load_run("r")
    assert (loaded.seeds, loaded.sweep) == ((3, 4), {"gamma": (0.9, 0.99)})
    assert loaded.config == dataclasses.replace(
        purerl.preset("a2c", "CartPole-v1"),
        total_timesteps=2000,
        hidden_sizes=(8, 4),
        layer_norm=True,
        normalize_values=False,
        max_grad_norm=None,
        env_kwargs={"gravity": 5},
    )
    assert run("resume r")[0] == 0
    assert "holds another run, where seeds" in run("train --config r/config.yaml --out r")[2]
    assert run("eval r --episodes 3")[1].count("return") == 4
    assert run("plot r --smoothing 0.9 --out a/b.png")[0] == 0
    assert run("render r/policies/gamma=0.9,seed=3 --max-steps 2")[0] == 0
    assert (tmp_path / "a/b.png").exists() and (tmp_path / "policy.gif").exists()


def test_help_and_lists(run):
    assert "resume" in run("--help")[1]
    assert "Quantiles learned" in run("train qrdqn --help")[1]
    listed = run("list")[1]
    assert all(name in listed for name in ("mappo", "SMAX_3m", "a2c    CartPole-v1"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("train", "name an algorithm"),
        ("train a3c", "did you mean 'a2c'"),
        ("train a2c", "--env is missing"),
        ("train a2c --env", "--env"),
        ("train a2c --env Cartpole-v1", "did you mean 'CartPole-v1'"),
        ("train a2c --env Pong-misc --learning-rte 1", "did you mean '--learning-rate'"),
        ("train dqn --env Pong-misc --lr 1", "did you mean '--learning-rate'"),
        ("train a2c --env Pong-misc --gamma 0,99", "gamma must be a number"),
        ("train a2c --env Pong-misc --sweep gamma", "NAME=VALUE"),
        ("train a2c --env Pong-misc --seeds 1e6", "GiB"),
        ("train a2c --env Pong-misc --process-id 0", "go together"),
        ("train --xuance missing.yaml", "missing.yaml"),
        ("resume nowhere", "run.json is missing"),
        ("eval nowhere", "policy.json is missing"),
        ("eval x --episodes many", "--episodes"),
    ],
)
def test_a_mistake_is_one_line(run, line, message):
    code, _, errors = run(line)
    assert code == 1 and message in errors and errors.count("\n") == 1
