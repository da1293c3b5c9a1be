"""A language model as a `Policy`."""

from collections.abc import Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp

import ladle
from ladle import kit, setting
from ladle_plugins.language.env import Cursor, Text
from ladle_plugins.language.models.generators import Generator
from ladle_plugins.language.models.weights import Weights
from ladle_plugins.language.network import Network
from ladle_plugins.language.nlpo import NLPO
from ladle_plugins.language.sampling import TokenDistribution

# The reference's logits are made for this many tokens at a time, to bound their memory.
MAX_ROWS = 512


@ladle.record
class Caches:
    """The policy's cache and that of its mask's model. All lanes are at one `time`."""

    own: ladle.Tree
    mask: ladle.Tree
    time: jax.Array


@ladle.component
class LanguageModel:
    """The `text` environment's model, which starts as its own frozen reference.

    Tokens are drawn, and ratios taken, under the same recorded masks. `log_mass` is the
    log-probability that the unmasked model gives to the allowed tokens. With a mask,
    `reference_mass` is the probability that the reference gives to them.
    """

    temperature: float = setting(default=1.0, doc="Divides logits, the reference's too.", above=0)
    top_k: int | None = setting(default=None, doc="Draw from the likeliest tokens.", minimum=1)
    top_p: float | None = setting(
        default=None, doc="Draw from the likeliest that hold this much.", above=0, maximum=1
    )
    min_tokens: int = setting(default=0, doc="Tokens before an end token is allowed.", minimum=0)
    mask: NLPO | None = ladle.slot("token_mask", default=None, doc="Limits the tokens further.")
    critic: Literal["head", "separate"] | None = setting(
        default="head", doc="Values come from this model's features, or from a second model's."
    )
    lora_rank: int | None = setting(
        default=None,
        doc="Train adapters of this rank on every linear layer, and no more.",
        minimum=1,
    )
    lora_alpha: float = setting(
        default=16.0, doc="Adapters are scaled by this over the rank.", above=0
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        default="auto", doc="Of products and caches; auto is bfloat16 except on a CPU."
    )
    pretrained: bool = setting(default=True, doc="False starts from fixed random weights.")
    spec: ladle.Spec = ladle.wired()
    frozen: ladle.Tree = ladle.loaded()

    @property
    def provides(self) -> tuple[str, ...]:
        return ("reference_log_prob", *(("value",) if self.critic else ()))

    @property
    def network(self) -> Network:
        on_cpu = self.spec.devices.platform == "cpu"
        usual = "float32" if on_cpu else "bfloat16"
        return Network(
            model=self.spec.env.vocabulary.model,
            frozen=self.frozen,
            rank=self.lora_rank,
            scale=self.lora_alpha / (self.lora_rank or 1),
            dtype=usual if self.precision == "auto" else self.precision,
        )

    def check(self) -> Iterator[ladle.Problem]:
        if not isinstance(self.spec.env, Text):
            yield ladle.Problem("", 'needs the environment "text". Use that, or another policy.')
        elif self.spec.rollout.epsilon:
            yield ladle.Problem("", "draws every token itself. Set rollout.epsilon to 0.")
        elif self.min_tokens > self.spec.env.max_tokens:
            yield ladle.Problem(
                "min_tokens", f"exceeds env.max_tokens, {self.spec.env.max_tokens}."
            )

    def with_data(self) -> "LanguageModel":
        model = self.spec.env.vocabulary.model
        tensors = model.tensors() if self.pretrained else model.random_tensors()
        return ladle.replace(self, frozen=tensors)

    def init(self, key: jax.Array) -> ladle.Variables:
        own_key, critic_key = jax.random.split(key)
        params = {"model": self.network.init(own_key)}
        if self.critic:
            params["head"] = {"kernel": jnp.zeros(self._model.width), "bias": jnp.zeros(())}
        if self.critic == "separate":
            params["critic"] = self.network.init(critic_key)
        return ladle.Variables(params=params, aux=self.mask and self.mask.init(params["model"]))

    def refresh(self, variables: ladle.Variables, trajectory: ladle.Trajectory) -> ladle.Variables:
        aux = self.mask and self.mask.refresh(variables.aux, variables.params["model"])
        return ladle.replace(variables, aux=aux)

    def begin(self, variables: ladle.Variables, obs: Cursor) -> Caches:
        def cache(params: ladle.Tree) -> ladle.Tree:
            weights = self.network.weights(params)
            return self._model.begin(weights, obs.context, self.spec.env.max_tokens)

        mask = self.mask and cache(variables.aux.params)
        return Caches(own=cache(variables.params["model"]), mask=mask, time=obs.time)

    def step(
        self, variables: ladle.Variables, memory: Caches, obs: Cursor
    ) -> tuple[Caches, ladle.Decision]:
        def advance(params: ladle.Tree, cache: ladle.Tree) -> Any:
            weights, time = self.network.weights(params), memory.time[0]
            cache, features = self._model.step(weights, cache, obs.context, obs.token, time)
            return cache, features, self._distribution(weights, features)

        own, features, tokens = advance(variables.params["model"], memory.own)
        allowed, delayed = None, None
        if self.mask:
            delayed, _, theirs = advance(variables.aux.params, memory.mask)
            allowed = self.mask.allowed(theirs, self.spec.env.vocabulary.special_tokens)
        allowed = self._narrowed(tokens, allowed, obs.time)
        decision = self._decide(variables, tokens, allowed, features)
        if allowed is not None:
            extras = decision.extras | {"allowed": jnp.packbits(allowed, axis=-1)}
            decision = ladle.replace(decision, extras=extras)
        return Caches(own=own, mask=delayed, time=memory.time + 1), decision

    def unroll(self, variables: ladle.Variables, steps: ladle.Trajectory) -> ladle.Decision:
        weights, allowed = self.network.weights(variables.params["model"]), None
        features = self._features(weights, steps.obs)
        if "allowed" in steps.extras:
            allowed = self._unpack_mask(steps.extras["allowed"])
        decision = self._decide(variables, self._distribution(weights, features), allowed, features)
        return ladle.replace(
            decision, extras=decision.extras | self._criticise(variables, steps.obs)
        )

    def supplement(
        self, variables: ladle.Variables, steps: ladle.Trajectory
    ) -> dict[str, jax.Array]:
        reference = self.network.weights()

        def score_token(row: tuple[jax.Array, jax.Array, jax.Array | None]) -> dict[str, jax.Array]:
            features, token, packed = row
            tokens = self._distribution(reference, features)
            scores = {"reference_log_prob": tokens.log_prob(token)}
            if packed is not None:
                log_mass = tokens.only(self._unpack_mask(packed)).log_total - tokens.log_total
                scores["reference_mass"] = jnp.exp(log_mass)
            return scores

        inputs = self._features(reference, steps.obs), steps.action, steps.extras.get("allowed")
        rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), inputs)
        scores = jax.lax.map(score_token, rows, batch_size=MAX_ROWS)
        extras = {name: values.reshape(steps.action.shape) for name, values in scores.items()}
        extras |= self._criticise(variables, steps.obs)
        if "value" in extras:
            extras["next_value"] = jnp.where(steps.done, 0, jnp.roll(extras["value"], -1, axis=0))
        return extras

    @property
    def _model(self) -> Generator:
        return self.spec.env.vocabulary.model.architecture

    def _features(self, weights: Weights, obs: Cursor) -> jax.Array:
        return self._model.unroll(weights, kit.take(obs.context, 0), obs.token.T).swapaxes(0, 1)

    def _distribution(self, weights: Weights, features: jax.Array) -> TokenDistribution:
        return TokenDistribution(logits=self._model.logits(weights, features / self.temperature))

    def _unpack_mask(self, packed: jax.Array) -> jax.Array:
        return jnp.unpackbits(packed, -1, self._model.vocab_size) > 0

    def _narrowed(
        self, tokens: TokenDistribution, allowed: jax.Array | None, time: jax.Array
    ) -> jax.Array | None:
        """Apply the minimum length, top-k and top-p in turn. None allows every token."""
        if not (self.min_tokens or self.top_k or self.top_p is not None):
            return allowed
        ends = jnp.array(self.spec.env.vocabulary.end_tokens, int)
        is_end = jnp.zeros(self._model.vocab_size, bool).at[ends].set(True)
        in_time = ~is_end | (time[:, None] >= self.min_tokens)
        allowed = in_time if allowed is None else allowed & in_time
        # A mask that left only end tokens gives way to the minimum length.
        allowed = jnp.where(allowed.any(axis=-1, keepdims=True), allowed, in_time)
        if self.top_k:
            allowed &= tokens.only(allowed).top_k(self.top_k)
        if self.top_p is not None:
            allowed &= tokens.only(allowed).top_p(self.top_p)
        return allowed

    def _decide(
        self,
        variables: ladle.Variables,
        tokens: TokenDistribution,
        allowed: jax.Array | None,
        features: jax.Array,
    ) -> ladle.Decision:
        masked, log_mass = tokens, jnp.zeros(features.shape[:-1])
        if allowed is not None:
            masked = tokens.only(allowed)
            log_mass = masked.log_total - tokens.log_total
        extras = {"value": _value(variables, features)} if self.critic == "head" else {}
        return ladle.Decision(distribution=masked, extras=extras | {"log_mass": log_mass})

    def _criticise(self, variables: ladle.Variables, obs: Cursor) -> dict[str, jax.Array]:
        """A separate critic needs no cache, as its values wait for whole texts."""
        if self.critic != "separate":
            return {}
        features = self._features(self.network.weights(variables.params["critic"]), obs)
        return {"value": _value(variables, features)}


def _value(variables: ladle.Variables, features: jax.Array) -> jax.Array:
    head = variables.params["head"]
    return features @ head["kernel"] + head["bias"]
