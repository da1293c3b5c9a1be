import ladle


@ladle.scorer
def quickness(episodes, scale=1.0):
    """Prefers levels whose episodes are short."""
    return scale * episodes.count


@ladle.hookimpl
def ladle_components():
    yield ladle.Entry("scorer", "quickness", quickness)
