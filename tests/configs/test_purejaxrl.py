"""Expected values are read from PureJaxRL at commit 31756b1 and JaxMARL at commit c793d09."""

import warnings

import pytest

import purerl
from purerl.config_files.purejaxrl_scripts import script_name

PPO = {"ENV_NAME": "CartPole-v1", "TOTAL_TIMESTEPS": 4e4, "NUM_ENVS": 4, "NUM_STEPS": 10}
PPO |= {"LR": "1e-3", "GAMMA": 0.9, "GAE_LAMBDA": 0.7, "UPDATE_EPOCHS": 3, "NUM_MINIBATCHES": 2}
PPO |= {"CLIP_EPS": 0.1, "ENT_COEF": 0.03, "VF_COEF": 0.6, "MAX_GRAD_NORM": 2, "ANNEAL_LR": True}
DQN = {"NUM_ENVS": 10, "BUFFER_SIZE": 1e4, "TRAINING_INTERVAL": 20, "TARGET_UPDATE_INTERVAL": 500}
MPE = PPO | {"ENV_NAME": "MPE_simple_spread_v3"}
HANABI = PPO | {"ENV_NAME": "hanabi"}
OVERCOOKED = PPO | {"ENV_NAME": "overcooked", "REW_SHAPING_HORIZON": 2e4}
SMAX = PPO | {"ENV_NAME": "HeuristicEnemySMAX", "MAP_NAME": "3m"}
GRU = {"FC_DIM_SIZE": 48, "GRU_HIDDEN_DIM": 24, "ACTIVATION": "tanh"}
TEAM_Q = {
    "ENV_NAME": "MPE_simple_spread_v3",
    "TOTAL_TIMESTEPS": 1e5,
    "NUM_ENVS": 4,
    "NUM_STEPS": 10,
}
TEAM_Q |= {"BUFFER_SIZE": 300, "HIDDEN_SIZE": 24, "EPS_DECAY": 0.2, "NUM_EPOCHS": 3}
TEAM_Q |= {"TARGET_UPDATE_INTERVAL": 7}


def imported(mapping, script=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        config = purerl.from_purejaxrl(mapping, script=script)
    return config, " ".join(str(each.message) for each in caught)


def test_ppo_is_the_same_experiment_with_nothing_to_tell():
    expected = purerl.PPOConfig(
        env="CartPole-v1",
        total_timesteps=40_000,
        num_envs=4,
        num_steps=10,
        learning_rate=0.001,
        learning_rate_end_factor=0,
        gamma=0.9,
        gae_lambda=0.7,
        num_epochs=3,
        num_minibatches=2,
        clip_range=0.1,
        value_clip_range=0.1,
        ent_coef=0.03,
        vf_coef=0.3,
        max_grad_norm=2,
        normalize_observations=False,
        normalize_values=False,
        hidden_sizes=(64, 64),
        activation="tanh",
        torso_sizes=(),
        layer_norm=False,
        conv_channels=(16,),
        image_encoder="pooled",
        image_scaling="standard",
        variance_floor=1e-8,
        optimism=0,
        curiosity=0,
        std_floor=0,
        saturation_coef=0,
        learning_rate_warmup=None,
        log_std_init=0,
        mean_activation=None,
    )
    assert imported(PPO, "ppo") == (expected, "")


@pytest.mark.parametrize(
    ("script", "mapping", "algorithm", "torso", "gru", "actor", "critic", "activation"),
    [
        ("ppo_rnn.py", PPO, "ppo", (128,), 128, (128,), None, "relu"),
        ("ppo_continuous_action", PPO, "ppo", (), None, (256, 256), None, "tanh"),
        ("ippo_ff_mpe", MPE | {"ACTIVATION": "relu"}, "ippo", (), None, (64, 64), None, "relu"),
        ("ippo_ff_hanabi", HANABI, "ippo", (512,), None, (512,), None, "relu"),
        ("IPPO/ippo_rnn_mpe.py", MPE | GRU, "ippo", (48,), 24, (24,), (48,), "relu"),
        ("ippo_rnn", MPE | {"HIDDEN_SIZE": 9}, "ippo", (9,), 9, (9,), None, "relu"),
        ("ippo_cnn_overcooked", OVERCOOKED, "ippo", (64,), None, (), (64,), "tanh"),
        ("ippo_rnn_overcooked_v2", OVERCOOKED | GRU, "ippo", (24,), 24, (48,), None, "tanh"),
        ("mappo_ff_hanabi", HANABI | {"FC_DIM_SIZE": 9}, "mappo", (), None, (9, 9), None, "tanh"),
        ("mappo_homogenous_rnn_smax.yaml", SMAX | GRU, "mappo", (), 24, (24,), None, "relu"),
    ],
)
def test_the_script_fixes_the_network(
    script, mapping, algorithm, torso, gru, actor, critic, activation
):
    config, told = imported(mapping, script)
    assert (config.algorithm, config.torso_sizes, config.recurrent_size) == (algorithm, torso, gru)
    assert (config.hidden_sizes, config.critic_hidden_sizes) == (actor, critic)
    assert config.activation == activation and "assumed" not in told


@pytest.mark.parametrize(
    ("mapping", "script"),
    [
        (PPO, "ppo"),
        (MPE, "ippo_ff_mpe"),
        (MPE | GRU, "ippo_rnn_mpe"),
        (MPE | GRU | {"ALG_NAME": "MAPPO"}, "mappo_rnn_mpe"),
        (MPE | {"ALG_NAME": "mappo"}, "mappo_ff_hanabi"),
        (SMAX | GRU | {"OBS_WITH_AGENT_ID": True}, "mappo_rnn_smax"),
        (HANABI, "ippo_ff_hanabi"),
        (HANABI | {"FC_DIM_SIZE": 9}, "mappo_ff_hanabi"),
        (OVERCOOKED, "ippo_ff_overcooked"),
        (PPO | {"ENV_NAME": "switch_riddle", "DISABLE_JIT": False}, "ippo_ff_switch_riddle"),
        (PPO | {"ENV_NAME": "ant_4x2", "DEVICE": 0}, "ippo_ff_mabrax"),
    ],
)
def test_a_guess_is_told(mapping, script):
    config, told = imported(mapping)
    assert f"{script} was assumed" in told and config == imported(mapping, script)[0]


@pytest.mark.parametrize(
    ("script", "mapping", "ours"),
    [
        ("ppo", PPO | {"ENV_NAME": "Breakout-MinAtar"}, {"conv_channels": ()}),
        ("ippo_ff_overcooked", OVERCOOKED, {"conv_channels": (), "agent_ids": False}),
        ("ippo_rnn_smax", SMAX, {"env": "SMAX_3m"}),
        (
            "ppo_continuous_action",
            PPO | {"NORMALIZE_ENV": True},
            {"normalize_rewards": True, "reward_clip": None, "observation_clip": None},
        ),
        (None, DQN, {"num_steps": 2, "target_period_updates": 25, "hidden_sizes": (120, 84)}),
        # 400 updates, on a schedule that would reach 0 after 1000.
        (
            "dqn",
            DQN | {"LR_LINEAR_DECAY": True, "TOTAL_TIMESTEPS": 1e4, "LEARNING_STARTS": 2000},
            {"learning_rate_end_factor": pytest.approx(0.6)},
        ),
    ],
)
def test_units_and_wrappers_are_followed(script, mapping, ours):
    config, _ = imported(mapping, script)
    assert {name: getattr(config, name) for name in ours} == ours


@pytest.mark.parametrize(
    ("script", "mapping", "told"),
    [
        ("qmix_rnn", TEAM_Q, "their sum in the script"),
        ("vdn_rnn", TEAM_Q | {"REW_SCALE": 10}, "multiplies rewards by 10"),
        ("ippo_rnn_overcooked_v2", OVERCOOKED | {"LR_WARMUP": 0.1}, "cosine"),
        ("ippo_cnn_overcooked", OVERCOOKED, "One unpadded 3x3 convolution"),
        ("mappo_rnn_mpe", MPE | GRU, "48 units before each GRU"),
        ("mappo_rnn_hanabi", HANABI, "its own agent's observation"),
        ("ippo_rnn_mpe", MPE | GRU, "no effect: ACTIVATION"),
        ("ppo", PPO | {"ACTIVATION": "elu"}, "as tanh; here it is elu"),
        ("ppo_continuous_action", PPO, "Brax"),
        ("dqn", DQN | {"SEED": 0}, "no effect: SEED"),
        ("dqn", DQN | {"TARGET_UPDATE_INTERVAL": 70}, "every 80 timesteps here, and every 70"),
    ],
)
def test_what_differs_is_told(script, mapping, told):
    assert told in imported(mapping, script)[1]


@pytest.mark.parametrize(
    ("script", "mapping", "message"),
    [
        ("ppo_rn", PPO, "did you mean 'ppo_rnn'"),
        (None, "a.yaml", "mapping must be a dict"),
        (None, PPO | {"GAMA": 1}, "did you mean 'GAMMA'"),
        (None, {"num_envs": 1}, "did you mean 'NUM_ENVS'"),
        (None, PPO | {"LR": "fast"}, "learning_rate is LR there"),
        (None, MPE | {"ENV_KWARGS": "a"}, "ENV_KWARGS must map"),
        (None, MPE | {"SCALE_CLIP_EPS": True}, "divide CLIP_EPS by the number of agents"),
        (None, MPE | {"BUFFER_SIZE": 5000}, "VDN and QMIX only"),
        (None, TEAM_Q | {"ALG_NAME": "iql_rnn"}, "VDN and QMIX only"),
    ],
)
def test_what_cannot_be_honoured_is_refused(script, mapping, message):
    with pytest.raises(ValueError, match=message):
        purerl.from_purejaxrl(mapping, script=script)


def test_shaping_fades_over_the_horizon():
    short, long = (OVERCOOKED | {"TOTAL_TIMESTEPS": total} for total in (5e3, 8e4))
    assert imported(long)[0].shaping == purerl.linear(1, 0, 0.25)
    assert imported(short)[0].shaping == purerl.linear(1, 0.75)


def test_the_team_q_learners_count_in_our_units():
    config, _ = imported(TEAM_Q | {"MIXER_EMBEDDING_DIM": 12})
    assert (config.algorithm, config.mixer_size, config.recurrent_size) == ("qmix", 12, 24)
    assert (config.buffer_size, config.sequence_length) == (3000, 10)
    assert (config.epsilon_decay_timesteps, config.target_period_updates) == (20_000, 21)
    config, _ = imported(TEAM_Q | {"NUM_LAYERS": 4, "BUFFER_SIZE": 5000})
    assert (config.algorithm, config.hidden_sizes, config.double_q) == ("vdn", (24, 24), False)


def test_training_on_such_a_dict_points_to_the_importer():
    with pytest.raises(ValueError, match="from_purejaxrl"):
        purerl.make_train(PPO)


@pytest.mark.parametrize(
    ("file", "script"),
    [("ql_rnn_mpe", "qmix_rnn"), ("alg/ql_rnn_smax.yaml", "qmix_rnn"), ("vdn_ff_mpe", "vdn_ff")],
)
def test_the_name_of_a_q_learners_file_names_its_script(file, script):
    assert script_name(file) == script
