format_version: 1
algorithm: qrdqn
env: gymnasium:LunarLander-v3
total_timesteps: 300_000
buffer_size: 300_000
batch_size: 128
hidden_sizes: [128, 128]
learning_rate: 0.001
gamma: 0.995
n_step: 3
double_q: true
epsilon_decay_timesteps: 50_000
