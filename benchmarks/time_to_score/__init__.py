"""How long a new process takes to reach a good policy, with purerl and with its peers."""
