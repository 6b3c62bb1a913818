"""Adding actors to a system, and looking them up by name."""

from cowo._actors.errors import ActorError, copy_of
from cowo._actors.state import ActorState, SystemState
from cowo._errors import InvalidArgument
from cowo._text import did_you_mean

_MAX_DEPTH = 100


def register(actor: ActorState) -> ActorState:
    assert actor.parent
    system = actor.system
    system.require_own_loop()
    if refusal := system.refusal_by(actor.parent):
        raise copy_of(refusal)
    if actor.name in system.actors:
        raise InvalidArgument(f"there is already an actor named {actor.name!r}")
    if len(list(actor.parent.ancestry())) > _MAX_DEPTH:
        raise InvalidArgument(f"actors cannot be nested more than {_MAX_DEPTH} deep")
    system.actors[actor.name] = actor
    actor.parent.children[actor.name] = actor
    system.names_used.add(actor.name)
    return actor


def find(system: SystemState, name: str) -> ActorState:
    if actor := system.actors.get(name):
        return actor
    if system.failure:
        raise copy_of(system.failure)
    if name in system.names_used:
        raise ActorError("it has stopped", agent=name, reason="stopped")
    hint = did_you_mean(str(name), system.actors)
    raise ActorError(f"there is no actor named {name!r}{hint}", reason="unknown")
