algorithm: a2c
env: Pendulum-v1
total_timesteps: 1_000_000
num_steps: 8
learning_rate: 0.001
gamma: 0.98
ent_coef: 0
activation: relu
