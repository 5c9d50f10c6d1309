format_version: 1
algorithm: td3
env: gymnasium:HalfCheetah-v5
total_timesteps: 100_000
learning_starts: 3000
updates_per_iteration: 4
batch_size: 128
hidden_sizes: [128, 128]
layer_norm: true
learning_rate: 0.002
learning_rate_end_factor: 0.1
gamma: 0.98
