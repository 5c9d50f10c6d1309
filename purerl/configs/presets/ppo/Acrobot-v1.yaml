format_version: 1
algorithm: ppo
env: Acrobot-v1
total_timesteps: 500_000
learning_rate: 0.003
