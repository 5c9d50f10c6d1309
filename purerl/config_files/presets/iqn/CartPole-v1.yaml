format_version: 1
algorithm: iqn
env: CartPole-v1
total_timesteps: 100_000
learning_rate: 0.003
batch_size: 32
num_quantiles: 8
num_cosines: 16
