"""Experience: rollouts, minibatches, n-step transitions and replay buffers."""
