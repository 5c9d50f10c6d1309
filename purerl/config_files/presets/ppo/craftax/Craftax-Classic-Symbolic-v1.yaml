format_version: 1
algorithm: ppo
env: craftax:Craftax-Classic-Symbolic-v1
total_timesteps: 1_000_000
num_envs: 64
num_steps: 32
num_epochs: 3
num_minibatches: 8
hidden_sizes: [256, 256]
activation: relu
learning_rate: 0.001
gamma: 0.95
gae_lambda: 0.7
normalize_observations: false
