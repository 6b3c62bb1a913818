"""The git worktrees that a run's agents, commands and checks share."""
