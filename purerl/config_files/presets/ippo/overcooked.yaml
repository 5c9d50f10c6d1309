format_version: 1
algorithm: ippo
env: overcooked
env_kwargs: {layout: cramped_room}
total_timesteps: 3_000_000
shaping: linear(1, 0, 0.5)
num_envs: 32
num_steps: 128
num_epochs: 2
learning_rate: 0.0015
gamma: 0.99
gae_lambda: 0.95
conv_channels: []
torso_sizes: [64]
hidden_sizes: [64]
normalize_observations: false
agent_ids: false
