"""What cowo holds for one agent: its current call, its conversation and its worktree."""
