"""The wandb sink."""

import hashlib
import io
import json
import logging
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
from PIL import Image

import ladle
from ladle import kit, setting

STEPS = "env_steps"
# wandb's name for each setting of the sink that it also reads from the environment.
WANDB_NAMES = {
    "project": "project",
    "entity": "entity",
    "group": "run_group",
    "tags": "run_tags",
    "mode": "mode",
}
# Stored in the run directory, so that a resume without the same variables finds the same run.
IDENTITY_SETTINGS = ("project", "entity", "run_group", "run_name")
IDENTITY_FILES = ("id.txt", "identity.json")

log = logging.getLogger("ladle")

# The runs of a sweep share one wandb service, which the first to open must start alone.
_opening = threading.Lock()


def import_wandb() -> Any:
    """wandb takes a second to import. It sends its makers no error reports unless asked to."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


@ladle.component
class Wandb:
    """Logs to Weights & Biases, against environment steps. A resumed run continues its own.

    Settings in the recipe come first, then wandb's `WANDB_*` variables and settings files, and
    then the defaults.
    """

    project: str | None = setting(default=None, doc='By default WANDB_PROJECT, or else "ladle".')
    entity: str | None = setting(default=None, doc="The team. By default, wandb's choice.")
    group: str | None = setting(
        default=None, doc="By default WANDB_RUN_GROUP, or else a sweep's name and its choices."
    )
    tags: tuple[str, ...] = setting(default=(), doc="For filtering. By default, WANDB_TAGS.")
    mode: Literal["auto", "online", "offline"] = setting(
        default="auto", doc="auto follows WANDB_MODE. `wandb sync` uploads an offline run later."
    )
    media: bool = setting(
        default=True, doc="Upload levels, videos, prompts and completions at each evaluation."
    )
    checkpoints: Literal["last", "all", "none"] = setting(
        default="last", doc="Which to upload as artifacts. last is the one at each stop."
    )
    system_metrics: bool = setting(default=False, doc="Let wandb describe and watch the machine.")

    def check(self) -> Iterator[ladle.Problem]:
        if problems := list(kit.missing_extra("wandb", "wandb")):
            yield from problems
            return
        wandb = import_wandb()
        invalid_value_errors = (ValueError, wandb.errors.UsageError)
        for key, value in self._explicit_settings.items():
            try:
                wandb.Settings(**{WANDB_NAMES[key]: value})
            except invalid_value_errors as error:
                yield ladle.Problem(key, f"wandb refuses {value!r}: {_format_error(error)}")
        for variable, value in os.environ.items():
            if variable.startswith("WANDB_"):
                try:
                    wandb.Settings().update_from_env_vars({variable: value})
                except invalid_value_errors as error:
                    yield ladle.Problem("", f"wandb refuses ${variable}: {_format_error(error)}")

    def open(self, folder: Path, recipe: Mapping[str, Any], group: str | None) -> "WandbStream":
        job = {"slurm_job_id": os.environ["SLURM_JOB_ID"]} if "SLURM_JOB_ID" in os.environ else {}
        with _opening:
            wandb = import_wandb()
            settings = self._resolve_settings(wandb.setup().settings, folder, group)
            run = wandb.init(
                reinit="create_new",
                config={**recipe, **job},
                allow_val_change=True,
                settings=wandb.Settings(**settings),
            )
        identity = {name: settings.get(name) for name in IDENTITY_SETTINGS}
        _write_identity(folder, run.id, identity)
        # wandb drops a row whose own step is not the highest yet, as after a crash.
        run.define_metric("*", step_metric=STEPS)
        if not run.offline and not run.disabled:
            log.info("wandb: %s", run.url)
        return WandbStream(wandb, run, self.checkpoints)

    @property
    def _explicit_settings(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in WANDB_NAMES if getattr(self, key)}
        return {key: value for key, value in values.items() if (key, value) != ("mode", "auto")}

    def _resolve_settings(
        self, configured: Any, output_directory: Path, sweep_group: str | None
    ) -> dict[str, Any]:
        """The arguments of `wandb.Settings`. `configured` has what wandb itself has read."""
        settings: dict[str, Any] = {
            "project": "ladle",
            "entity": None,
            "run_id": secrets.token_hex(6),
            "run_name": output_directory.resolve().name,
            "run_group": sweep_group and sweep_group[:128],
            "root_dir": str(output_directory),
            "resume": "allow",
            "console": "off",
            "silent": True,
        }
        if not self.system_metrics:
            # x_disable_machine_info would override WANDB_SAVE_CODE and WANDB_DISABLE_GIT=false.
            use_git = "disable_git" in configured.model_fields_set and not configured.disable_git
            settings["x_disable_machine_info"] = not (use_git or configured.save_code)
            settings |= {"x_disable_stats": True, "x_disable_meta": True, "disable_git": True}
        settings |= _read_identity(output_directory)
        overridden = settings.keys() & configured.model_fields_set
        settings |= {name: getattr(configured, name) for name in overridden}
        if configured.run_id and sweep_group is not None:
            # One WANDB_RUN_ID would merge all runs of the sweep.
            suffix = hashlib.sha256(os.fsencode(output_directory.name)).hexdigest()[:8]
            settings["run_id"] = f"{configured.run_id}-{suffix}"
        if configured.resume_from or configured.fork_from:
            settings |= {"resume": None, "run_id": configured.run_id}
        return settings | {WANDB_NAMES[key]: x for key, x in self._explicit_settings.items()}


def _format_error(error: Exception) -> str:
    """The reason alone. The text of pydantic's `ValidationError` would repeat secret values."""
    reasons = [item["msg"] for item in error.errors()] if hasattr(error, "errors") else [str(error)]
    return f"{'; '.join(reasons)}. Change or remove it."


def _read_identity(output_directory: Path) -> dict[str, Any]:
    """The settings that identify this directory's wandb run, or none if it is new or a copy."""
    id_file, settings_file = (output_directory / "wandb" / name for name in IDENTITY_FILES)
    run_id, _, path = (kit.read_text(id_file) if id_file.exists() else "").partition("\n")
    # The id of a copied directory would merge two runs, so its path is kept beside it.
    if path != str(output_directory.resolve()):
        return {}
    stored = json.loads(kit.read_text(settings_file)) if settings_file.exists() else {}
    return {name: stored[name] for name in IDENTITY_SETTINGS if stored.get(name)} | {
        "run_id": run_id
    }


def _write_identity(output_directory: Path, run_id: str, settings: Mapping[str, Any]) -> None:
    id_file, settings_file = (output_directory / "wandb" / name for name in IDENTITY_FILES)
    id_file.parent.mkdir(exist_ok=True)
    kit.write_atomically(settings_file, json.dumps(settings).encode())
    kit.write_atomically(id_file, f"{run_id}\n{output_directory.resolve()}".encode())


@attrs.define
class WandbStream:
    wandb: Any
    run: Any
    checkpoints: str
    unsent: Path | None = None

    def log(self, row: Mapping[str, float]) -> None:
        self.run.log(dict(row))

    def show(self, env_steps: int, media: ladle.Media) -> None:
        row: dict[str, Any] = {STEPS: env_steps}
        for title, levels in media.shelves.items():
            row[f"media/{title}"] = [
                self.wandb.Image(Image.open(io.BytesIO(png)), caption=text) for text, png in levels
            ]
        for suite, texts in media.samples.items():
            cells = [list(text.values()) for text in texts]
            row[f"media/{suite} samples"] = self.wandb.Table(columns=list(texts[0]), data=cells)
        with tempfile.TemporaryDirectory() as scratch:
            for index, (suite, gif) in enumerate(media.films.items()):
                (file := Path(scratch, f"{index}.gif")).write_bytes(gif)
                row[f"media/{suite} episode"] = self.wandb.Video(str(file), format="gif")
            self.run.log(row)

    def keep(self, checkpoint: Path) -> None:
        self.unsent = None if self.checkpoints == "none" else checkpoint
        if self.checkpoints == "all":
            self._upload()

    def close(self, summary: Mapping[str, Any]) -> None:
        try:
            self.run.summary["status"] = summary["status"]
            self._upload()
        finally:
            self.run.finish(exit_code=int(summary["status"] == "failed"))

    def _upload(self) -> None:
        """The artifact is laid out as a run's folder, so that `ladle eval` reads a download."""
        if checkpoint := self.unsent:
            self.unsent = None
            artifact = self.wandb.Artifact(f"checkpoint-{self.run.id}", type="model")
            artifact.add_file(str(checkpoint), f"checkpoints/{checkpoint.name}")
            artifact.add_file(str(checkpoint.parents[1] / "recipe.toml"))
            self.run.log_artifact(artifact)
