format_version: 1
algorithm: a2c
env: gymnasium:HalfCheetah-v5
total_timesteps: 1_000_000
num_steps: 16
hidden_sizes: [256, 256]
activation: leaky_relu
optimizer: adam
optimizer_eps: 0.00001
learning_rate: 0.0015
gamma: 0.98
gae_lambda: 0.92
ent_coef: 0
vf_coef: 0.25
log_std_init: -1
normalize_advantages: true
rescale_critic: false
