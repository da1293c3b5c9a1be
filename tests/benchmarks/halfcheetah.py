"""Prints the true return and forward speed of a HalfCheetah run, and of a motionless policy."""

import sys

import jax

import ladle

NUM_EPISODES = 16


@jax.jit
def play(agent, keys, strength):
    def episode(key):
        def step(carry, key):
            state, obs = carry
            _, action = agent.act((), key, obs)
            state, outcome = agent.env.step(state, key, strength * action)
            return (state, outcome.obs), (outcome.reward, outcome.info["speed"])

        keys = jax.random.split(key, agent.env.max_steps + 1)
        reward, speed = jax.lax.scan(step, agent.env.reset(keys[0], ()), keys[1:])[1]
        return reward.sum(), speed.mean()

    return jax.vmap(episode)(keys)


if __name__ == "__main__":
    agent, keys = ladle.load_agent(sys.argv[1]), jax.random.split(jax.random.key(0), NUM_EPISODES)
    for name, strength in (("trained", 1.0), ("motionless", 0.0)):
        returns, speeds = play(agent, keys, strength)
        error = returns.std(ddof=1) / NUM_EPISODES**0.5
        print(f"{name}: return {returns.mean():.1f} ± {error:.1f}, speed {speeds.mean():.2f} m/s")
