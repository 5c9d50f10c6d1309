format_version: 1
algorithm: a2c
env: CartPole-v1
total_timesteps: 300_000
# With standardised returns the critic lags the policy here, and the curve dips.
normalize_values: false
normalize_rewards: true
