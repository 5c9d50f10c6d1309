format_version: 1
algorithm: ippo
env: MPE_simple_spread_v3
env_kwargs: {action_type: Continuous}
total_timesteps: 4_000_000
num_envs: 32
num_steps: 32
num_epochs: 2
learning_rate: 0.003
gamma: 0.9
ent_coef: 0
