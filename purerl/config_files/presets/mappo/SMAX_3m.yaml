format_version: 1
algorithm: mappo
env: SMAX_3m
total_timesteps: 1_500_000
num_envs: 128
num_steps: 16
num_epochs: 2
learning_rate: 0.003
gamma: 0.99
gae_lambda: 0.95
ent_coef: linear(0.03, 0)
hidden_sizes: [128, 128]
layer_norm: true
