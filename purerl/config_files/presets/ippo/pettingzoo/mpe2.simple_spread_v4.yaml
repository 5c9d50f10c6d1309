format_version: 1
algorithm: ippo
env: pettingzoo:mpe2.simple_spread_v4
total_timesteps: 500_000
learning_rate: 0.003
gamma: 0.9
