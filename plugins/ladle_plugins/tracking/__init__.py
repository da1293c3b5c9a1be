"""Where a run's metrics go besides its folder, and where a run can start from."""

from collections.abc import Iterator

import ladle


@ladle.hookimpl
def ladle_components() -> Iterator[ladle.Entry]:
    yield ladle.Entry("sink", "wandb", f"{__name__}.weights_and_biases:Wandb")
    yield ladle.Entry("sink", "tensorboard", f"{__name__}.events:TensorBoard")
    yield ladle.Entry("start", "folder", f"{__name__}.starts:Folder", default=True)
    yield ladle.Entry("start", "wandb", f"{__name__}.starts:Artifact")
