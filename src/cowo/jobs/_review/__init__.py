"""All of `cowo review` that needs no model: what its agents are shown, and how it reports."""
