format_version: 1
algorithm: mappo
env: MPE_simple_spread_v3
total_timesteps: 2_000_000
num_epochs: 2
learning_rate: 0.003
gamma: 0.9
