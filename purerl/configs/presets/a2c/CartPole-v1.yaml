algorithm: a2c
env: CartPole-v1
