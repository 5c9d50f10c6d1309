"""Train states, gradient steps, and the on-policy and the off-policy iteration."""
