"""Resolving revisions of models on the Hugging Face hub, and downloading their files."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import ladle
from ladle import kit
from ladle_plugins.language.files import refusal

REVISION_DOC = "A branch, tag or commit of a model on the hub. A run records the commit hash."


def resolve_revision(source: Path | str, revision: str | None) -> str | None:
    """The commit hash of `revision`, by default of the main branch, or None for a directory."""
    if isinstance(source, str):
        return _get_commit_hash(source, revision)
    if revision is not None:
        message = f'got "{revision}", expected "none", because model is the directory "{source}".'
        raise ladle.InputError(ladle.Problem("revision", f"{message} Remove this setting."))
    return None


def fetch_files(
    source: Path | str, commit_hash: str | None, *patterns: str, show_progress: bool = False
) -> Path:
    """A directory with the model's files that match `patterns`. Cached files need no network."""
    if isinstance(source, Path):
        return source
    with _translate_hub_errors(source, commit_hash):
        from huggingface_hub import snapshot_download, utils

        with nullcontext() if show_progress else utils.disable_progress_bars():
            return Path(snapshot_download(source, revision=commit_hash, allow_patterns=[*patterns]))


@functools.cache
def _get_commit_hash(source: str, revision: str | None) -> str:
    """Cached, so that all runs of one sweep use one commit. A commit hash needs no request."""
    with _translate_hub_errors(source, revision):
        import huggingface_hub

        return huggingface_hub.resolve_revision(source, revision=revision).resolved


@contextmanager
def _translate_hub_errors(source: str, revision: str | None) -> Iterator[None]:
    if problems := kit.missing_extra("huggingface_hub", "language"):
        raise ladle.InputError(*problems)
    import httpx2
    from huggingface_hub import constants, errors

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    try:
        yield
    except errors.GatedRepoError as error:
        message = f"is a gated model. Accept its terms at {constants.ENDPOINT}/{source}, then"
        raise refusal(source, f"{message} {log_in}.") from error
    except errors.RepositoryNotFoundError as error:
        message = "is neither a directory nor a public model on the hub. Check the name, or for a"
        raise refusal(source, f"{message} private model {log_in}.") from error
    except errors.RevisionNotFoundError as error:
        message = f'got "{revision}", expected a branch, tag or commit of "{source}" on the hub.'
        raise ladle.InputError(ladle.Problem("revision", message)) from error
    except (OSError, ValueError, httpx2.HTTPError, errors.RevisionResolutionError) as error:
        reason = " ".join(str(error).split())
        raise refusal(source, f"is no folder, and the hub does not give it: {reason}") from error
