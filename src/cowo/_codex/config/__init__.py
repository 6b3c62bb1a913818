"""What an app-server is started with: the binary, its settings, its providers and its folders."""
