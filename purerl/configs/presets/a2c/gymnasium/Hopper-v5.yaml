format_version: 1
algorithm: a2c
env: gymnasium:Hopper-v5
total_timesteps: 1_000_000
num_steps: 32
num_minibatches: 4
critic_hidden_sizes: [128, 128]
optimizer: adam
optimizer_eps: 0.00001
learning_rate: 0.0005
gae_lambda: 0.95
ent_coef: 0
log_std_init: -0.7
normalize_advantages: true
rescale_critic: false
