"""The policy of several teams, or of learners beside frozen agents."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, Self

import jax.numpy as jnp
from flax import struct

from purerl import fields
from purerl.aliases import Carry, Features, Foreign, Key, Shape, Tree
from purerl.envs import teams
from purerl.envs.spec import Observation, Spec
from purerl.envs.task import Task
from purerl.envs.teams import Agents
from purerl.policies.base import Decision, Policy
from purerl.policies.together import Player, Scripted, Seat, Together


@dataclasses.dataclass(frozen=True)
class Seating:
    """Which agents each member acts for, and the members that were frozen."""

    spec: Spec
    agents: tuple[tuple[str, Agents], ...]
    frozen: tuple[str, ...] = ()


class Lineup(Policy):
    """Several policies as one. `params` holds each one's weights, under the name of its team.

    A loaded lineup lacks the policies that could not be stored.
    """

    _kind: ClassVar[str] = "lineup"

    network: Seating = struct.field(pytree_node=False)  # type: ignore[assignment]
    members: dict[str, Tree]  # Each without its weights.

    @classmethod
    def of(cls, spec: Spec, learning: Sequence[Seat], frozen: Sequence[Seat] = ()) -> Self:
        """A seat whose player is itself a lineup gives way to the members that it needs."""
        fixed = _flattened(spec, frozen)
        seats = _flattened(spec, learning) + fixed
        policies = {name: player for name, _, player in seats if isinstance(player, Policy)}
        bare = {name: policy.replace(params=None) for name, policy in policies.items()}
        agents = tuple((seat.name, seat.agents) for seat in seats)
        return cls(
            network=Seating(spec, agents, tuple(seat.name for seat in fixed)),
            params={name: policy.params for name, policy in policies.items()},
            updates=next((policy.updates for policy in policies.values()), jnp.int32(0)),
            normalizer=None,
            bounds=None,
            members={seat.name: seat.player for seat in seats} | bare,
        )

    @property
    def seats(self) -> list[Seat]:
        return [Seat(name, agents, self._member(name)) for name, agents in self.network.agents]

    @property
    def is_whole(self) -> bool:
        return not _unseated(self.spec.agent_names, self.seats)

    def value(self, obs: Features, carry: Carry | None = None) -> Tree:
        """Each agent's value by its own critic. Agents with no critic are left out."""
        return self._from_each("value", obs, carry)

    def q_values(self, obs: Features, carry: Carry | None = None) -> Tree:
        """Each agent's action values. Agents whose policy has none are left out."""
        return self._from_each("q_values", obs, carry)

    def initial_carry(self, batch_shape: int | Shape = ()) -> Carry:
        return Together(self.spec, self.seats).initial_carry(batch_shape)

    def draw_noise(self, key: Key, batch: Shape) -> Tree:
        return Together(self.spec, self.seats).draw_noise(key, batch)

    def decide(self, carry: Carry, obs: Observation, noise: Tree) -> Decision:
        return Together(self.spec, self.seats).decide(carry, obs, noise)

    def step(
        self, carry: Carry, obs: Features, key: Key | None = None, legal: Tree = None
    ) -> tuple[Carry, Tree]:
        carry, actions = super().step(carry, obs, key, legal)
        self.check_acts_for(list(actions))
        return carry, actions

    def check_acts_for(self, agents: Sequence[str]) -> None:
        if missing := _unseated(agents, self.seats):
            raise ValueError(
                f"this policy has nobody for {missing[0]}, whose frozen policy was code of your "
                "own and was not stored; leave it out of obs, or evaluate a dict with an entry for "
                f"each team, and yours under {teams.team_of(missing[0])!r}"
            )

    def _member(self, name: str) -> Player:
        member = self.members[name]
        return member.replace(params=self.params[name]) if name in self.params else member

    def _from_each(self, method: str, obs: Features, carry: Tree) -> Tree:
        found = self._on_user_batch(_READERS[method], carry or self.initial_carry(), obs)
        if not found:
            raise ValueError(f"none of this policy's members has {method}")
        return {name: found[name] for name in self.spec.agent_names if name in found.keys() & obs}


def _read_members(method: str, lineup: Lineup, carry: Tree, obs: Observation) -> Tree:
    found: Tree = {}
    for name, agents, player in lineup.seats:
        if hasattr(player, method):
            seen = teams.seen_by(obs, lineup.spec, player.spec.agent_names, 1)
            own = getattr(player, f"_{method}")(carry.get(name, {}), seen)
            found |= {agent: own[agent] for agent in agents}
    return found


_READERS = {method: partial(_read_members, method) for method in ("value", "q_values")}


def seats_for(task: Task, players: object, argument: str) -> list[Seat]:
    """From a user's dict of policies by team or agent. An agent's entry overrides its team's."""
    spec = task.spec
    if not isinstance(players, Mapping):
        raise ValueError(
            f"{argument} must map teams or agents to policies, as in {{'adversary': policy}}; "
            f"got a {type(players).__name__}"
        )
    if not spec.agents:
        raise ValueError(f"{argument} names teams, and env {task.name} is for one agent; drop them")
    seats = []
    for name, player in players.items():
        agents = teams.named(spec, name, argument)
        agents = tuple(agent for agent in agents if agent == name or agent not in players)
        if agents:
            seats.append(
                Seat(name, agents, _checked(player, task, agents, f"{argument}[{name!r}]"))
            )
    return sorted(seats, key=lambda seat: spec.agent_names.index(seat.agents[0]))


def for_all_agents(task: Task, players: Mapping[str, Foreign]) -> Lineup:
    seats = seats_for(task, players, "policy")
    if missing := _unseated(task.spec.agent_names, seats):
        raise ValueError(
            f"policy has no entry for {', '.join(missing)}; give one for each team or agent"
        )
    return Lineup.of(task.spec, seats)


def _checked(player: Foreign, task: Task, agents: Agents, argument: str) -> Player:
    if not isinstance(player, Policy):
        if not hasattr(player, "act"):
            raise ValueError(
                f"{argument} must be a Policy, such as run.policy() or load_policy(path), or an "
                f"object with act(obs, key); got {fields.shown(player)}"
            )
        return Scripted(teams.only(task.spec, agents), player)
    player._check_fits(task.spec, task.name, argument)
    if isinstance(player, Lineup):
        player.check_acts_for(agents)
    return player


def _flattened(spec: Spec, seats: Sequence[Seat]) -> list[Seat]:
    flat = []
    for seat in seats:
        inner = seat.player.seats if isinstance(seat.player, Lineup) else [seat]
        for _, known, player in inner:
            if agents := tuple(agent for agent in known if agent in seat.agents):
                flat.append(Seat(teams.name_of(spec, agents), agents, player))
    return flat


def _unseated(agents: Sequence[str], seats: Sequence[Seat]) -> list[str]:
    return [name for name in agents if not any(name in seat.agents for seat in seats)]
