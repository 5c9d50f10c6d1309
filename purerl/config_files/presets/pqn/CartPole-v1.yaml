format_version: 1
algorithm: pqn
env: CartPole-v1
