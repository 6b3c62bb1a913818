"""What `cowo migrate` needs besides its prompts: places, guards, landing and the summary."""
