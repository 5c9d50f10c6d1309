algorithm: a2c
env: CartPole-v1
total_timesteps: 500_000
learning_rate: 0.003
