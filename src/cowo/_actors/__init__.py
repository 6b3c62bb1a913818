"""Agents and Python handlers that message each other, under supervision. See ACTORS.md.

An `Actor` is the user's handle on an `ActorState`, and an `ActorSystem` on a `SystemState`.
An actor makes its behaviour from a recipe, and a restart is no more than making it again.
"""
