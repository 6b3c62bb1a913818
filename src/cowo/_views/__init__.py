"""The views that show a graph or a run to a person: in a terminal, as a diagram, or as HTML."""
