format_version: 1
algorithm: ppo
env: Pendulum-v1
total_timesteps: 200_000
num_epochs: 10
learning_rate: 0.001
ent_coef: 0
