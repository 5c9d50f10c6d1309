"""What algorithms share: configs, the train state, rollouts, epochs and replay buffers."""
