"""Expected values are worked out from XuanCe's PyTorch agents and learners at commit 4f0b05b."""

import math

import pytest
import yaml

import purerl

CARTPOLE = {
    "env_name": "Classic Control",
    "env_id": "CartPole-v1",
    "parallels": 4,
    "running_steps": 8000,
    "representation_hidden_size": [32],
    "vectorize": "DummyVecEnv",
}
A2C = CARTPOLE | {"agent": "A2C", "horizon_size": 8, "use_gae": False}
A2C |= {"actor_hidden_size": [16], "critic_hidden_size": [8]}
PPO = A2C | {"agent": "PPO_Clip", "learner": "PPOCLIP_Learner", "clip_range": 0.1}
DQN = CARTPOLE | {"agent": "DQN", "q_hidden_size": [16], "decay_step_greedy": 2000}
DRQN = CARTPOLE | {"agent": "DRQN", "decay_step_greedy": 2000, "rnn": "LSTM"}
DRQN |= {"recurrent_hidden_size": 6, "lookup_length": 5}
PER = DQN | {"agent": "PerDQN", "PER_alpha": 0.5, "PER_beta0": 0.3}
C51 = DQN | {"agent": "C51DQN", "learner": "C51_Learner", "atom_num": 9, "v_min": 0, "v_max": 8}
IPPO = {key: value for key, value in A2C.items() if key != "horizon_size"}
IPPO |= {"agent": "IPPO", "env_name": "mpe", "env_id": "simple_spread_v3"}
IPPO |= {"buffer_size": 400, "clip_range": 0.1}
MAPPO = IPPO | {"agent": "MAPPO"}
VDN = DQN | {"agent": "VDN", "env_name": "mpe", "env_id": "simple_spread_v3"}
RNN = {"use_rnn": True, "representation": "Basic_RNN", "rnn": "GRU"}
RNN |= {"fc_hidden_sizes": [7], "recurrent_hidden_size": 6}
PENDULUM = CARTPOLE | {
    "env_id": "Pendulum-v1",
    "actor_hidden_size": [16],
    "critic_hidden_size": [8],
}
PENDULUM |= {"learning_rate_actor": 0.001, "learning_rate_critic": 0.002, "tau": 0.01}
SAC = PENDULUM | {"agent": "SAC", "alpha": 0.2}
DDPG = PENDULUM | {"agent": "DDPG", "start_noise": 0.3, "end_noise": 0.3}
TD3 = DDPG | {"agent": "TD3", "actor_update_delay": 3}
HALVED = {"end_factor_lr_decay": 0.5, "use_linear_lr_decay": False}


@pytest.fixture
def imported(tmp_path):
    def read(values):
        (tmp_path / "x.yaml").write_text(yaml.safe_dump(values))
        with pytest.warns(UserWarning, match="no effect: .*vectorize") as caught:
            config = purerl.from_xuance(tmp_path / "x.yaml")
        return config, str(caught[0].message)

    return read


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            A2C | {"eval_interval": 2000, "master_port": "1", "test_steps": 9, "weight_decay": "0"},
            {"num_steps": 8, "optimizer": "adam", "gae_lambda": 1, "num_logs": 4},
        ),
        (
            IPPO | HALVED | {"agent": "IAC"},
            {"algorithm": "ippo", "clip_range": None, "learning_rate_end_factor": 0.5},
        ),
        (
            IPPO | RNN | {"buffer_size": 8},
            {"recurrent_size": 6, "hidden_sizes": (7, 16), "num_steps": 50},
        ),
        (
            VDN | RNN | {"buffer_size": 100},
            {"recurrent_size": 6, "sequence_length": 25, "buffer_size": 2500},
        ),
        (A2C, {"activation": "leaky_relu", "learning_rate": 0.0004, "max_grad_norm": None}),
        (A2C, {"torso_sizes": (), "hidden_sizes": (32, 16), "critic_hidden_sizes": (32, 8)}),
        (PPO, {"torso_sizes": (32,), "hidden_sizes": (16,), "critic_hidden_sizes": (8,)}),
        (PPO | {"shared_representation": False}, {"torso_sizes": (), "hidden_sizes": (32, 16)}),
        (PPO | {"use_value_norm": True, "use_rnn": "False"}, {"normalize_values": False}),
        (PPO | {"env_id": "Pendulum-v1"}, {"log_std_init": -1, "mean_activation": "tanh"}),
        (SAC, {"hidden_sizes": (32, 16), "critic_hidden_sizes": (32, 8), "tau": 0.01}),
        (SAC, {"learning_rate": 0.001, "critic_learning_rate": 0.002, "optimizer_eps": 1e-8}),
        (SAC, {"ent_coef": 0.2, "learn_ent_coef": False, "learning_rate_end_factor": None}),
        (
            SAC | {"use_automatic_entropy_tuning": True},
            {"ent_coef": 1, "learn_ent_coef": True, "ent_coef_learning_rate": 0.001},
        ),
        (TD3, {"policy_delay": 3, "num_critics": 2, "target_noise": 0.2, "exploration_noise": 0.3}),
        (DDPG, {"algorithm": "td3", "policy_delay": 1, "num_critics": 1, "target_noise": 0}),
        (A2C | HALVED, {"learning_rate_end_factor": None}),
        (PPO | HALVED, {"learning_rate_end_factor": 0.5}),
        (DQN | HALVED, {"learning_rate_end_factor": 0.5}),
        (IPPO | HALVED, {"learning_rate_end_factor": 0.5}),
        (MAPPO | HALVED, {"learning_rate_end_factor": None}),
        (MAPPO | HALVED | {"use_linear_lr_decay": True}, {"learning_rate_end_factor": 0.5}),
        (
            DQN | {"training_frequency": 6, "sync_frequency": 9, "n_epochs": 2},
            {"num_steps": 3, "target_period_updates": 9, "updates_per_iteration": 2},
        ),
        (
            DQN | {"agent": "QRDQN", "quantile_num": 7},
            {"epsilon_decay_timesteps": 500, "num_quantiles": 7, "hidden_sizes": (32, 16)},
        ),
        (
            IPPO | {"use_obsnorm": True, "use_value_norm": True},
            {"normalize_observations": False, "normalize_values": True, "agent_ids": False},
        ),
        (C51, {"algorithm": "c51", "num_atoms": 9, "v_min": 0, "v_max": 8, "layer_norm": False}),
        (DQN | {"agent": "DDQN"}, {"algorithm": "dqn", "double_q": True, "dueling": False}),
        (DQN | {"agent": "Duel_DQN"}, {"algorithm": "dqn", "double_q": False, "dueling": True}),
        (
            PER,
            {"priority_exponent": 0.5, "importance_exponent": 0.3, "epsilon_decay_timesteps": 2000},
        ),
        (DRQN | {"buffer_size": 20}, {"buffer_size": 5000}),
        (DRQN | {"buffer_size": 400}, {"buffer_size": 8000}),
        (DRQN, {"recurrent_size": 6, "sequence_length": 5, "burn_in": 0, "hidden_sizes": (32,)}),
        (IPPO | {"identity_embedding_mode": "one_hot"}, {"agent_ids": True}),
        (
            MAPPO | {"continuous_action": True, "normalize": "LayerNorm"},
            {"num_steps": 100, "layer_norm": True, "env_kwargs": {"action_type": "Continuous"}},
        ),
        # A spread of 1/e in [0, 1] is 2/e in [-1, 1].
        (
            MAPPO | {"continuous_action": True},
            {"log_std_init": pytest.approx(math.log(2 / math.e))},
        ),
        (
            MAPPO | {"env_id": "simple_push_v3", "runner": "RunnerCompetition"},
            {"share_parameters": "team"},
        ),
        (
            DQN
            | {"agent": "QMIX", "env_name": "mpe", "env_id": "simple_spread_v3"}
            | {"hidden_dim_mixing_net": 12, "hidden_dim_hyper_net": 20, "double_q": True},
            {"algorithm": "qmix", "mixer_size": 12, "hypernetwork_size": 20, "double_q": True},
        ),
    ],
)
def test_it_is_the_same_experiment(imported, theirs, ours):
    config, _ = imported(theirs)
    assert {name: getattr(config, name) for name in ours} == ours


@pytest.mark.parametrize(
    "theirs", [A2C, PPO, DQN, C51, PER, DRQN, MAPPO], ids=lambda values: values["agent"]
)
def test_it_can_be_trained(imported, theirs):
    config, _ = imported(theirs)
    assert purerl.make_algorithm(config).env.name.endswith(theirs["env_id"])


@pytest.mark.parametrize(
    ("plain", "change", "told"),
    [
        (A2C, HALVED, "rate is constant"),
        (A2C, {"env_id": "Pendulum-v1"}, "twice XuanCe's"),
        (A2C, {"normalize": "LayerNorm"}, "before each activation"),
        (A2C | {"gamma": 0.9}, {"use_huber_loss": True}, "use_huber_loss"),
        (DQN, {"agent": "QRDQN"}, "loss='mse'"),
        (DQN, {"agent": "Duel_DQN"}, "half each"),
        (DQN, PER, "does not apply them"),
        (DDPG, {"start_noise": 0.5}, "end_noise throughout"),
        (DDPG, TD3, "the mean of both"),
        (DQN, {"learner": "DDQN_Learner"}, "stands in for the learner"),
        (DQN | HALVED, {"training_frequency": 2}, "1/2 of it"),
        (IPPO, {"agent": "MAPPO"}, "only its own agent's"),
        (MAPPO, {"use_global_state": True}, "reads the state"),
    ],
)
def test_what_differs_is_told(imported, plain, change, told):
    assert told in imported(plain | change)[1] and told not in imported(plain)[1]


def test_the_suite_is_never_assumed(tmp_path):
    nameless = {key: value for key, value in IPPO.items() if key != "env_name"}
    (tmp_path / "x.yaml").write_text(yaml.safe_dump(nameless))
    with pytest.raises(ValueError, match="no 'env_name'"):
        purerl.from_xuance(tmp_path / "x.yaml")


def test_a_default_of_ours_is_told(imported):
    assert "missing ent_coef, gamma" in imported(A2C)[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": "PPG"}, "no agent 'PPG'"),
        ({"agent": "SAC", "policy": "Categorical_SAC"}, "SAC takes a Box"),
        ({"env_name": "Atari"}, "env_name: 'Atari'; use 'Classic Control'"),
        ({"learner": "PPOKL_Learner"}, "KL penalty"),
        ({"use_rnn": True}, "cannot honour.*use_rnn"),
        ({"weight_decay": "1e-4"}, "weight_decay.*adamw"),
        ({"n_epoch": 2}, "did you mean 'n_epochs'"),
        ({"n_minibatch": 5}, "num_minibatches is n_minibatch there"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, change, message):
    (tmp_path / "x.yaml").write_text(yaml.safe_dump(A2C | change))
    with pytest.raises(ValueError, match=message):
        purerl.from_xuance(tmp_path / "x.yaml")


@pytest.mark.parametrize(
    ("suite", "theirs", "ours"),
    [("MuJoCo", "Ant-v4", "Ant-v4"), ("Box2D", "LunarLander-v2", "LunarLander-v3")],
)
def test_mujoco_and_box2d_run_in_gymnasium(imported, suite, theirs, ours):
    config, told = imported(A2C | {"env_name": suite, "env_id": theirs})
    assert config.env == f"gymnasium:{ours}"
    assert ("Gymnasium dropped" in told) == (ours != theirs)
