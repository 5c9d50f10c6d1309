format_version: 1
algorithm: ppo
env: CartPole-v1
total_timesteps: 100_000
learning_rate: 0.003
normalize_advantages: false
