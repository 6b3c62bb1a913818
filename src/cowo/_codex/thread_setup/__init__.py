"""Starting a codex thread on the right server, with its provider, its tools and its history."""
