format_version: 1
algorithm: ppo
env: playground:CartpoleBalance
total_timesteps: 500_000
num_envs: 32
num_epochs: 8
learning_rate: 0.001
ent_coef: 0
