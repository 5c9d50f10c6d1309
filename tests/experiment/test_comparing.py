"""Comparisons, tables, legends and recorded episodes."""

import matplotlib.pyplot as plt
import numpy as np
import pandas
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import purerl
from purerl.analysis.tables import Table
from tests.algorithms.test_teams import ENV, Always
from tests.experiment.scratch import logged
from tests.toys import KEY, Counter, small

TASKS = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0")
RANDOM = np.random.default_rng(0)
SCORES = {
    name: RANDOM.gamma(2 + index, size=(3, 8)).round(1) for index, name in enumerate(("ppo", "dqn"))
}
LIMITS = dict(zip(TASKS, [(0, 4), (-1, 1), (2, 12)], strict=True))
NORMALIZED = {name: (own - [[0], [-1], [2]]) / [[4], [2], [10]] for name, own in SCORES.items()}


def ending_at(scores, algorithm, env="CartPole-v1", **changes):
    returns = np.stack([np.zeros_like(scores), scores], 1)
    return logged(small(algorithm, env=env, num_logs=2, **changes), episode_return=returns)


RUNS = [
    ending_at(own[row], name, task)
    for name, own in SCORES.items()
    for row, task in enumerate(TASKS)
]


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    plt.close("all")


def test_the_aggregates_and_their_intervals_agree_with_scipy():
    summary = purerl.compare(RUNS, normalize=LIMITS).summary().set_index("algorithm")
    statistics = {
        "iqm": lambda *tasks, axis: scipy.stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis),
        "mean": lambda *tasks, axis: np.mean(tasks, (0, axis)),
        "median": lambda *tasks, axis: np.median(np.mean(tasks, axis), 0),
    }
    for name, scores in NORMALIZED.items():
        for kind, statistic in statistics.items():
            assert summary.loc[name, kind] == pytest.approx(statistic(*scores, axis=-1))
            theirs = scipy.stats.bootstrap(tuple(scores), statistic, method="percentile", rng=1)
            ours = summary.loc[name, [f"{kind}_low", f"{kind}_high"]].to_numpy(float)
            assert_allclose(ours, theirs.confidence_interval, rtol=0.04)


def test_the_probability_of_improvement_is_mann_and_whitneys():
    table = purerl.compare(RUNS).improvement()
    wins = scipy.stats.mannwhitneyu(SCORES["ppo"], SCORES["dqn"], axis=1).statistic.mean() / 64
    assert_allclose(table["probability"], [wins, 1 - wins])
    assert (table["probability_low"] < table["probability"]).all()


def test_a_profile_weights_tasks_alike_and_counts_a_diverged_seed():
    returns, flags = [[0, 1], [0, 3], [0, 99]], [[0, 0], [0, 0], [0, 1]]
    first = logged(small("a2c", num_logs=2), episode_return=returns, diverged=flags)
    comparison = purerl.compare({"ours": {"x": first, "y": ending_at(np.array([3.0]), "a2c")}})
    ax = comparison.plot_profile().axes[0]
    assert_allclose(np.interp([0.95, 2, 3.05], *ax.lines[0].get_data()), [1, 0.75, 0])
    assert ax.get_legend().get_texts()[0].get_text() == "ours (1 diverged)"
    assert comparison.summary().loc[0, ["runs", "diverged", "mean"]].tolist() == [3, 1, 2.5]


@pytest.mark.parametrize(
    ("runs", "normalize", "message"),
    [
        (RUNS[:-1], None, "no dqn on MountainCar-v0"),
        (RUNS + RUNS[:1], None, "two of ppo on CartPole-v1"),
        (RUNS, {"CartPole-v1": (0, 1)}, r"normalize\['Acrobot-v1'\] must be"),
        (RUNS, "best", "or be 'range'"),
    ],
)
def test_an_unfair_comparison_is_refused(runs, normalize, message):
    with pytest.raises(ValueError, match=message):
        purerl.compare(runs, normalize)


def test_an_algorithm_keeps_its_colour_across_panels_and_figures(tmp_path):
    figure = purerl.compare(RUNS, "range").plot()
    colours = [[line.get_color() for line in ax.lines] for ax in figure.axes]
    assert colours == [colours[0]] * 3 and len(set(colours[0])) == 2
    named = purerl.plot({"ours": RUNS[0], "also": RUNS[0], "ppo": RUNS[0], "dqn": RUNS[3]})
    assert [line.get_color() for line in named.axes[0].lines[2:]] == colours[0]
    assert [ax.get_title() for ax in figure.axes] == list(TASKS)
    figure.savefig(tmp_path / "curves.pdf")
    assert b"/Type3" not in (tmp_path / "curves.pdf").read_bytes()


def legend(*runs):
    return [text.get_text() for text in purerl.plot(runs).axes[0].get_legend().get_texts()]


def test_a_legend_names_only_what_differs():
    ones = np.ones(2)
    assert legend(RUNS[0]) == ["ppo"]
    assert legend(RUNS[0], RUNS[1]) == ["CartPole-v1", "Acrobot-v1"]
    assert legend(RUNS[0], RUNS[0]) == ["1", "2"]
    slower = ending_at(ones, "ppo", gamma=0.9)
    assert legend(RUNS[0], slower, RUNS[3]) == ["ppo, gamma=0.99", "ppo, gamma=0.9", "dqn"]


def test_opposing_teams_get_a_curve_and_a_column_each():
    returns = {"": 0, "/red": 2, "/red_0": 1, "/red_1": 3, "/blue": -4, "/blue_0": -4}
    columns = {f"episode_return{whose}": [[0, value]] for whose, value in returns.items()}
    run = logged(small("ippo", num_logs=2), **columns)
    assert legend(run) == ["blue", "red"]
    assert run.summary().loc[0, ["mean/red", "mean/blue"]].tolist() == [2, -4]


def test_text_stays_text_in_every_table():
    table = Table({"a_b": ["=1+2", "x|*y*\n<b>", "1e5"], "%": [-1.5, 2, np.nan]})
    assert table.to_csv(index=False).splitlines()[:2] == ["a_b,%", "'=1+2,-1.5"]
    cells = [row.strip("| ").split(" | ")[0].strip() for row in table.to_markdown().splitlines()]
    assert cells[:1] + cells[2:] == ["a_b", "=1+2", r"x\|\*y\* \<b\>", "1e5"]
    rows = table.to_latex(columns=["a_b", "%"]).splitlines()
    assert rows[2] == r"a\_b & \% \\"
    assert rows[5] == r"x\textbar{}{*}y{*} \textless{}b\textgreater{} & 2 \\"


def test_typed_numbers_are_exported_whole_and_others_to_four_figures():
    table = Table({"gamma": [0.99999], "mean": [1 / 3], "large": [12345.678]})
    assert r"0.99999 & 0.3333 & 12346 \\" in table.to_latex()
    assert table.to_markdown().split()[-6::2] == ["0.99999", "0.3333", "12346"]
    assert table.to_csv().startswith(",gamma")


class Idle:
    def act(self, obs, key):
        return 0 * obs[:, 0].astype(int)


def test_recorded_episodes_are_whole_and_are_those_that_evaluate_scores():
    def ends(step):
        return step.state["x"] > 19.75

    changes = {"terminated": ends, "truncated": lambda step: False}
    env = Counter(info=lambda step: {"pair": {"x": step.obs.repeat(2)}}, **changes)
    episodes = purerl.record(Idle(), env, KEY, episodes=6)
    lengths = purerl.evaluate(Idle(), env, KEY, 6).lengths
    assert [len(each.reward) for each in episodes] == lengths.tolist() and np.ptp(lengths) > 0
    for obs, action, _, info, terminated, _ in episodes:
        assert_allclose(obs[:, 0], obs[0, 0] + 0.5 * np.arange(len(action) + 1), 1e-5)
        assert_array_equal(info["pair/x"], obs[1:].repeat(2, 1))
        assert terminated and isinstance(obs, np.ndarray)
    (cut,) = purerl.record(Idle(), env, KEY, max_steps=33)
    assert (len(cut.obs), cut.terminated) == (34, False)


def test_each_agent_is_recorded_in_its_own_spaces():
    (episode,) = purerl.record({"seeker": Always(1), "hider": Always(1)}, ENV, KEY)
    assert [own.shape for own in episode.obs.values()] == [(2, 3), (2, 2), (2, 3)]
    assert [own.shape for own in episode.legal.values()] == [(2, 3), (2, 2), (2, 3)]
    assert (episode.action["hider_0"], episode.reward["hider_0"]) == ([1], [-2])


def test_subprocesses_do_not_make_another_task():
    apart = ending_at(SCORES["ppo"][0], "ppo", env_kwargs={"subprocesses": 2})
    assert purerl.compare([apart, RUNS[3]]).tasks == ("CartPole-v1",)


def test_a_printed_table_hides_no_column():
    table = purerl.compare(RUNS).summary()
    with pandas.option_context("display.max_columns", 4):
        assert set(table.columns) <= set(repr(table).split())
