format_version: 1
algorithm: a2c
env: gymnasium:LunarLander-v3
num_steps: 32
num_minibatches: 4
hidden_sizes: [128, 128]
activation: leaky_relu
optimizer: adam
optimizer_eps: 0.00001
learning_rate: 0.0015
gamma: 0.995
gae_lambda: 0.95
ent_coef: 0.002
normalize_advantages: true
rescale_critic: false
