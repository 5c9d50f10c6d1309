"""How well the default configs learn, given only a task and a budget."""
