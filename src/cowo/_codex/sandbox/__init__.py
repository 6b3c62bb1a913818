"""What an agent's commands may read, write and inherit."""
