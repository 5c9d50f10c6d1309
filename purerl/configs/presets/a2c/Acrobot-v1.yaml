algorithm: a2c
env: Acrobot-v1
total_timesteps: 500_000
learning_rate: 0.005
gamma: 0.997
gae_lambda: 0.8
ent_coef: 0
