import json
import os
import shutil
import struct
import threading
from types import SimpleNamespace

import chex
import pytest
from tensorboardX.proto.event_pb2 import Event

import ladle
from helpers import untimed
from ladle.host import sinks
from ladle.host.sinks import Sinks
from ladle.testing import check
from ladle_plugins.maze.env import Maze
from ladle_plugins.tracking.events import TensorBoard
from ladle_plugins.tracking.starts import Artifact
from ladle_plugins.tracking.weights_and_biases import Wandb, import_wandb

TEXTS = ladle.Media(shelves={}, films={}, samples={"default": [{"output": "<b>*a*", "return": 1}]})


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """wandb stays on this machine, and inside the test's folder."""
    for variable in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield
    import_wandb().teardown()


def wandb_records(folder):
    """Each offline file's records, from LevelDB's log format: blocks of fragments."""
    from wandb.proto.wandb_internal_pb2 import Record

    for file in sorted(folder.glob("wandb/offline-*/*.wandb")):
        data, at, records, whole = file.read_bytes(), 7, [], b""
        while at < len(data):
            if (left := -at % 32768) < 7:
                at += left
            _, size, kind = struct.unpack_from("<IHB", data, at)
            whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):
                records, whole = [*records, Record.FromString(whole)], b""
        yield records


def fields(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def history(records):
    return [fields(record.history.item) for record in records if record.HasField("history")]


def events(folder):
    for file in sorted(folder.glob("tensorboard/*")):
        data, at = file.read_bytes(), 0
        while at < len(data):
            (size,) = struct.unpack_from("<Q", data, at)
            yield Event.FromString(data[at + 12 : at + 12 + size])
            at += size + 16


def test_wandb_and_tensorboard_hold_the_metrics_and_media(small_maze, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    wanted = {"sinks.wandb.tags": ["t"], "sinks.tensorboard": {}, "run.devices": 2}
    sweep = ladle.run(small_maze, wanted | {"sweep.run.seed": [0, 1]}, out=tmp_path / "study")
    run, other = sweep.runs.values()
    (records,), (others,) = wandb_records(run.folder), wandb_records(other.folder)
    opening, theirs = (next(r.run for r in own if r.HasField("run")) for own in (records, others))
    assert (opening.run_group, theirs.run_group, list(opening.tags)) == ("study", "study", ["t"])
    assert opening.run_id != theirs.run_id
    config = fields(opening.config.update)
    assert (config["sampler"]["capacity"], config["slurm_job_id"]) == (16, "77")
    assert any(record.metric.step_metric == "env_steps" for record in records)
    assert not any(record.HasField("stats") for record in records)

    logged = [row for row in history(records) if "iteration" in row]
    assert len(logged) == len(run.metrics)
    assert all(own.items() <= row.items() for own, row in zip(run.metrics, logged, strict=True))
    shown = [row for row in history(records) if "media/default episode.path" in row]
    assert [row["env_steps"] for row in shown] == [576, 1152]
    (files,) = run.folder.glob("wandb/offline-*/files")
    assert (files / shown[-1]["media/default episode.path"]).read_bytes().startswith(b"GIF")
    assert (files / shown[-1]["media/Top of the buffer.filenames"][0]).read_bytes()[1:4] == b"PNG"
    (artifact,) = (record.artifact for record in records if record.HasField("artifact"))
    paths = {entry.path for entry in artifact.manifest.contents}
    assert paths == {"checkpoints/0000000006.safetensors", "recipe.toml"}

    values = [(event.step, value) for event in events(run.folder) for value in event.summary.value]
    losses = {step: value.simple_value for step, value in values if value.tag == "learner/loss"}
    assert losses == pytest.approx({row["env_steps"]: row["learner/loss"] for row in run.metrics})
    images = {value.tag: value.image.encoded_image_string[:3] for _, value in values}
    assert images["episodes/default"] == b"GIF"

    ladle.resume(run.folder, {"run.iterations": 7})
    _, later = wandb_records(run.folder)
    assert next(r.run.run_id for r in later if r.HasField("run")) == opening.run_id
    assert history(later)[0]["iteration"] == 7


VARIABLES = {
    "WANDB_PROJECT": "env-project",
    "WANDB_ENTITY": "env-team",
    "WANDB_RUN_GROUP": "env-group",
    "WANDB_NAME": "env-name",
    "WANDB_TAGS": "a,b",
    "WANDB_RUN_ID": "env-id",
}


@pytest.fixture
def set_variables(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


def log_one_row(sink, output_directory, sweep_group=None):
    """Returns the settings that wandb used for the run."""
    output_directory.mkdir(exist_ok=True)
    stream = sink.open(output_directory, {}, sweep_group)
    settings = stream.run.settings
    stream.log({"env_steps": 8})
    stream.close({"status": "finished"})
    return settings


def read_run_identity(directory):
    *_, records = wandb_records(directory)
    run = next(record.run for record in records if record.HasField("run"))
    return run.project, run.entity, run.run_group, run.display_name, list(run.tags), run.run_id


def test_wandb_variables_override_defaults_and_recipe_overrides_variables(tmp_path, set_variables):
    (other_directory := tmp_path / "other").mkdir()
    set_variables(**VARIABLES, WANDB_DIR=other_directory, WANDB_RESUME="never")
    set_variables(WANDB_SILENT="false", WANDB_DISABLE_GIT="false")
    settings = log_one_row(Wandb(), tmp_path / "run")
    expected = ("env-project", "env-team", "env-group", "env-name", ["a", "b"], "env-id")
    assert read_run_identity(other_directory) == expected
    assert (settings.resume, settings.silent, settings.disable_git) == ("never", False, False)
    assert (settings.x_disable_machine_info, settings.x_disable_stats) == (False, True)

    explicit = log_one_row(Wandb(project="p", entity="e", group="g", tags=["t"]), tmp_path / "run")
    assert (explicit.project, explicit.entity, explicit.run_group) == ("p", "e", "g")
    assert explicit.run_tags == ("t",)


def test_wandb_defaults_apply_without_variables(tmp_path):
    settings = log_one_row(Wandb(), tmp_path / "run", "study")
    assert read_run_identity(tmp_path / "run")[:5] == ("ladle", "", "study", "run", [])
    assert (settings.resume, settings.console, settings.silent) == ("allow", "off", True)
    assert settings.x_disable_machine_info


def test_sweep_keeps_group_variable_and_derives_distinct_run_ids(tmp_path, set_variables):
    set_variables(**VARIABLES)
    first, second = (log_one_row(Wandb(), tmp_path / name, "study") for name in "01")
    assert first.run_group == second.run_group == "env-group"
    assert first.run_id != second.run_id
    assert first.run_id.startswith("env-id-")


def test_resume_without_the_variables_continues_the_same_run(tmp_path, set_variables, monkeypatch):
    set_variables(**VARIABLES)
    log_one_row(Wandb(), tmp_path / "run")
    import_wandb().teardown()
    for name in VARIABLES:
        monkeypatch.delenv(name)
    resumed = log_one_row(Wandb(), tmp_path / "run")
    assert (resumed.project, resumed.entity) == ("env-project", "env-team")
    assert (resumed.run_name, resumed.run_id) == ("env-name", "env-id")
    copied = log_one_row(Wandb(), shutil.copytree(tmp_path / "run", tmp_path / "copy", True))
    assert (copied.project, copied.run_name) == ("ladle", "copy")


@pytest.mark.parametrize(
    ("overrides", "variables", "message"),
    [
        ({"project": "a/b"}, {}, r"sinks\.wandb\.project: .*'a/b'"),
        ({"tags": ["x" * 65]}, {}, r"sinks\.wandb\.tags: .*64 characters"),
        ({}, {"WANDB_PROJECT": "a:b"}, r"sinks\.wandb: .*WANDB_PROJECT.*'a:b'"),
    ],
)
def test_value_that_wandb_refuses_is_an_input_error(
    small_maze, set_variables, overrides, variables, message
):
    set_variables(**variables)
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe(small_maze, {"sinks.wandb": overrides}))


@pytest.mark.parametrize("sink", [Wandb(media=False), TensorBoard(media=False)], ids=["wb", "tb"])
def test_sink_without_media_drops_texts_that_another_sink_requested(sink, tmp_path):
    sinks = Sinks(ladle.Recipe(env=Maze(), sinks={"own": sink}), tmp_path, None)
    sinks.send("log", {"env_steps": 8})
    sinks.send("show", 8, TEXTS)
    sinks.close({"status": "finished"})
    contents = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert any(b"env_steps" in content for content in contents)
    assert not any(b"<b>*a*" in content for content in contents)


def test_wandb_conforms():
    check(Wandb(mode="offline"))


def test_texts_reach_both_sinks_as_text(tmp_path):
    for sink in (Wandb(mode="offline"), TensorBoard()):
        stream = sink.open(tmp_path, {}, None)
        stream.log({"env_steps": 8})
        stream.show(8, TEXTS)
        stream.close({"status": "finished"})
    (table,) = tmp_path.glob("wandb/offline-*/files/media/table/**/*.table.json")
    assert json.loads(table.read_text())["data"] == [["<b>*a*", 1]]
    *_, (text,) = (value.tensor.string_val for e in events(tmp_path) for value in e.summary.value)
    assert b"<b>*a*" in text
    assert all(line.startswith(b"    ") for line in text.splitlines())


@pytest.mark.parametrize("fault", ["open", "log", "hang"])
def test_a_failing_sink_never_stops_training(
    small_maze, finished_run, tmp_path, monkeypatch, command, fault
):
    release = threading.Event()

    def log(row):
        return release.wait() if fault == "hang" else 1 / 0

    def opened(*_):
        return 1 / 0 if fault == "open" else SimpleNamespace(log=log)

    monkeypatch.setattr(TensorBoard, "open", opened)
    monkeypatch.setattr(sinks, "SECONDS_WHEN_ENDED", 0.5)
    out = tmp_path / "run"
    result = command("run", small_maze, "--set", "sinks.tensorboard.media=false", "--out", out)
    release.set()
    assert (result.exit_code, result.stderr.count("warning: sinks.tensorboard")) == (0, 1)
    rows = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    assert untimed(rows) == untimed(finished_run.metrics)


def test_a_run_starts_from_an_artifact(small_maze, finished_run, tmp_path, monkeypatch):
    """The service is a stand-in that gives what the sink uploads."""

    def download(root):
        shutil.copytree(finished_run.folder / "checkpoints", f"{root}/checkpoints")
        return root

    artifacts = {"team/mazes/checkpoint-1:v0": SimpleNamespace(download=download)}
    api = SimpleNamespace(artifact=artifacts.__getitem__)
    monkeypatch.setattr(import_wandb(), "Api", lambda: api)
    start = {"name": "wandb", "artifact": "team/mazes/checkpoint-1:v0"}
    settings = {"start": start, "learner.learning_rate": 0, "run.iterations": 1}
    result = ladle.run(small_maze, settings, out=tmp_path / "next")
    agents = [ladle.load_agent(run.folder).variables for run in (result, finished_run)]
    chex.assert_trees_all_equal(*agents)
    check(Artifact(artifact=start["artifact"]))
    with pytest.raises(ladle.InputError, match=r"start: failed with KeyError"):
        ladle.run(small_maze, settings | {"start.artifact": "gone"}, out=tmp_path / "none")
