"""What a caller gives an agent: its options, its defaults and its tools, and the checks on them."""
