format_version: 1
algorithm: qrdqn
env: Breakout-MinAtar
total_timesteps: 5_000_000
num_envs: 128
batch_size: 128
learning_rate: 0.0015
conv_channels: []
hidden_sizes: [128, 64]
layer_norm: false
normalize_observations: false
n_step: 3
epsilon_decay_timesteps: 1_000_000
epsilon_end: 0.02
num_quantiles: 10
target_period_updates: 100
