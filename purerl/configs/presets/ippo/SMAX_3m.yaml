format_version: 1
algorithm: ippo
env: SMAX_3m
total_timesteps: 3_000_000
num_envs: 128
num_steps: 16
num_epochs: 2
learning_rate: 0.002
gae_lambda: 0.95
ent_coef: 0.02
hidden_sizes: [128, 128]
layer_norm: true
