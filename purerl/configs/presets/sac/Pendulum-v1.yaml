format_version: 1
algorithm: sac
env: Pendulum-v1
total_timesteps: 20_000
updates_per_iteration: 2
batch_size: 128
