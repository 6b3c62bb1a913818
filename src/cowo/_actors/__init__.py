"""Actors: agents and Python handlers that message each other, under supervision.

`Actor` and `ActorSystem` are the user's handles on the internal `ActorState` and `SystemState`. An
actor builds its behaviour (an agent session or a handler instance) from a recipe, and a restart
builds the behaviour again. ACTORS.md is the user's guide.
"""
