algorithm: a2c
env: CartPole-v1
total_timesteps: 500_000
