"""One step of policy gradient and one of Q-learning on each batch, as in the LOQA paper."""

from functools import partial
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import optax

import ladle
from ladle import kit, setting
from ladle_plugins.optimizers.rules import Adam, Optimizer, descend, flat, pack
from ladle_plugins.optimizers.schedules import Constant, Schedule
from ladle_plugins.ppo.clipped import weighted, weighted_mean, with_extras
from ladle_plugins.ppo.learner import Shaper, with_opponents_notes
from ladle_plugins.ppo.objectives import gae

PARTS = ("actor", "critic")


@ladle.record
class Progress:
    """All that a reset restores besides the parameters. `target` is their moving average."""

    target: ladle.Tree
    actor: ladle.Tree
    shaping: ladle.Tree
    critic: ladle.Tree


@ladle.record
class PolicyGradientState:
    progress: Progress
    initial: ladle.Tree


@ladle.component
class PolicyGradient:
    """For a policy that gives `q`, with its parameters under `actor` and `critic`."""

    shaper: Shaper | None = ladle.slot("shaper", default=None, doc="With none it is naive.")
    learning_rate: float = setting(default=1e-3, doc="The actor's.", minimum=0)
    shaping_learning_rate: float | None = setting(
        default=None, doc="Gives the shaping loss an optimiser and a clip of its own.", minimum=0
    )
    critic_learning_rate: float = setting(default=1e-2, doc="The critic's.", minimum=0)
    schedule: Schedule = ladle.slot("schedule", default=Constant(), doc="Scales all the rates.")
    optimizer: Optimizer = ladle.slot("optimizer", default=Adam(eps=1e-8), doc="The update rule.")
    max_grad_norm: float | None = setting(default=1.0, doc="Clips the actor's gradient.", above=0)
    discount: float = setting(default=0.96, doc="γ.", minimum=0, maximum=1)
    advantage: Literal["td0", "monte_carlo"] = setting(
        default="td0", doc="r + γV' − V, or the rest of the episode's return less V."
    )
    bootstrap_timeouts: bool = setting(
        default=True, doc="Value what would have followed the last step. False ends there."
    )
    entropy_weight: float = setting(default=0.1, doc="Weight of the entropy bonus.", minimum=0)
    critic_target: Literal["mean", "argmax"] = setting(
        default="mean",
        doc="mean follows the next action, or at the end the policy's mean. argmax takes the best.",
    )
    target_decay: float = setting(
        default=0.99, doc="m of the target's average.", minimum=0, maximum=1
    )
    reset_every: int | None = setting(
        default=None,
        doc="The iteration after each multiple of this starts the agent anew.",
        minimum=1,
    )
    spec: ladle.Spec = ladle.wired()

    needs: ClassVar = ("q", "value")
    provides: ClassVar = ("advantage",)
    whole_episodes: ClassVar = True

    def init(self, key: jax.Array, variables: ladle.Variables) -> PolicyGradientState:
        initial = variables.params if self.reset_every else None
        return PolicyGradientState(progress=self._fresh(variables.params), initial=initial)

    def annotate(self, trajectory: ladle.Trajectory) -> dict[str, jax.Array]:
        done, whole = trajectory.done, self.advantage == "monte_carlo"
        value, next_value = trajectory.extras["value"], trajectory.extras["next_value"]
        if whole or not self.bootstrap_timeouts:
            next_value = jnp.where(done, 0, next_value)
        return {"advantage": gae(trajectory.reward, value, next_value, done, self.discount, whole)}

    def update(
        self,
        state: PolicyGradientState,
        key: jax.Array,
        policy: ladle.Policy,
        variables: ladle.Variables,
        lesson: ladle.Lesson,
    ) -> tuple[PolicyGradientState, ladle.Variables, ladle.Metrics]:
        progress, factor = state.progress, self.schedule(lesson.progress)
        strength = self.shaper.strength(lesson.iteration) if self.shaper else 0.0
        target = ladle.replace(variables, params=progress.target)
        steps = self._batch(lesson.trajectory, strength)
        gradient, shaping, metrics = self.spec.devices.mean(
            _gradients, (self, policy, variables, target), steps
        )

        (actor, as_actor), (critic, as_critic) = (pack(variables.params[k]) for k in PARTS)
        rule, limit = self.optimizer.at(factor * self.learning_rate), self.max_grad_norm
        actor_state, actor, metrics["grad_norm"] = descend(
            rule, progress.actor, actor, flat(gradient["actor"]), limit
        )
        shaping_state = None
        if self.apart:
            # Adam would undo a weight on the gradient, and go on moving after a switch.
            rule = self.optimizer.at(factor * strength * jnp.asarray(self.shaping_learning_rate))
            shaping_state, actor, metrics["shaping_grad_norm"] = descend(
                rule, progress.shaping, actor, flat(shaping["actor"]), limit
            )
        rule = self.optimizer.at(factor * self.critic_learning_rate)
        critic_state, critic, _ = descend(rule, progress.critic, critic, flat(gradient["critic"]))

        params = {"actor": as_actor(actor), "critic": as_critic(critic)}
        target = optax.incremental_update(params, progress.target, 1 - self.target_decay)
        progress = Progress(
            target=target, actor=actor_state, shaping=shaping_state, critic=critic_state
        )
        if self.reset_every:
            due = jnp.asarray((lesson.iteration > 0) & (lesson.iteration % self.reset_every == 0))
            anew = (state.initial, self._fresh(state.initial))
            params, progress = kit.select(due, anew, (params, progress))
        state = ladle.replace(state, progress=progress)
        return state, ladle.replace(variables, params=params), metrics

    def critic_targets(self, target: ladle.Decision, steps: ladle.Trajectory) -> jax.Array:
        """r + γN', from the target's decisions on T + 1 observations."""
        q, value = target.extras["q"][1:], target.extras["value"][1:]
        following = q.max(axis=-1)
        if self.critic_target == "mean":
            following = _chosen(q, jnp.roll(steps.action, -1, axis=0))
            following = following.at[-1].set(value[-1]) if self.bootstrap_timeouts else following
        ended = steps.terminated if self.bootstrap_timeouts else steps.done
        return steps.reward + self.discount * jnp.where(ended, 0, following)

    @property
    def apart(self) -> bool:
        """Whether shaping has an optimiser of its own."""
        return bool(self.shaper) and self.shaping_learning_rate is not None

    def _fresh(self, params: ladle.Tree) -> Progress:
        actor, critic = (self.optimizer.at(0.0).init(flat(params[part])) for part in PARTS)
        return Progress(
            target=params, actor=actor, shaping=actor if self.apart else None, critic=critic
        )

    def _batch(self, steps: ladle.Trajectory, strength: jax.Array | float) -> ladle.Trajectory:
        """The steps with lanes on axis 1 of every leaf, and the advantages of each optimiser."""
        if self.shaper:
            own, shaping = self.shaper(with_opponents_notes(self, steps), self.discount)
            joint = own if self.apart else own + strength * shaping
            steps = with_extras(steps, advantage=joint, shaping=shaping)
        return ladle.replace(weighted(steps), memory=kit.take(steps.memory, None), opponent=None)


def _gradients(shared: ladle.Tree, steps: ladle.Trajectory) -> ladle.Tree:
    """Of the agent's own losses, and of shaping if it is apart. Advantages are constants."""
    learner, policy, variables, target = shared
    steps = ladle.replace(steps, memory=kit.take(steps.memory, 0))
    longer = jax.tree.map(
        lambda early, late: jnp.concatenate([early, late[-1:]]),
        {"obs": steps.obs, "time": steps.time},
        {"obs": steps.next_obs, "time": steps.time + 1},
    )
    goal = learner.critic_targets(policy.unroll(target, ladle.replace(steps, **longer)), steps)

    mean = partial(weighted_mean, steps)

    def losses(params: ladle.Tree) -> ladle.Tree:
        decision = policy.unroll(ladle.replace(variables, params=params), steps)
        log_prob = decision.distribution.log_prob(steps.action)
        terms = {
            "policy_loss": -mean(log_prob * steps.extras["advantage"]),
            "entropy": mean(decision.distribution.entropy()),
            "critic_loss": mean(
                optax.huber_loss(_chosen(decision.extras["q"], steps.action), goal)
            ),
        }
        own = (
            terms["policy_loss"] - learner.entropy_weight * terms["entropy"] + terms["critic_loss"]
        )
        return (own, -mean(log_prob * steps.extras.get("shaping", 0))), terms

    _, pull_back, terms = jax.vjp(losses, variables.params, has_aux=True)
    shaping = pull_back((0.0, 1.0))[0] if learner.apart else None
    return pull_back((1.0, 0.0))[0], shaping, terms


def _chosen(q: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.where(action[..., None] == jnp.arange(q.shape[-1]), q, 0).sum(axis=-1)
