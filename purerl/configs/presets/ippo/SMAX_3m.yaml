algorithm: ippo
env: SMAX_3m
total_timesteps: 3_000_000
num_envs: 64
num_steps: 32
num_epochs: 2
learning_rate: 0.003
gae_lambda: 0.95
