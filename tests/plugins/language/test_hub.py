"""Models from a mock of the Hugging Face hub, which is an HTTP transport without a socket."""

import hashlib
import json
import shutil

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.utils import _http

import ladle
from ladle_plugins.language.classifier import Classifier
from tiny_models import save

OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40


class MockHub:
    """Serves `commits`, which maps hashes to directories, or else `error_code` for every file."""

    def __init__(self, name, commits):
        self.name, self.commits, self.error_code, self.paths = name, commits, None, []
        self.refs = {"main": NEW_COMMIT, "v1": OLD_COMMIT} | {sha: sha for sha in commits}

    def handle_request(self, request):
        self.paths.append(request.url.path)
        if self.error_code:
            return httpx2.Response(401, headers={"X-Error-Code": self.error_code})
        route = request.url.path.partition(self.name)[2].strip("/") or "revision/main"
        action, revision, *file_name = route.split("/")
        if (commit := self.refs.get(revision)) is None:
            return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = {path.name: path.read_bytes() for path in self.commits[commit].iterdir()}
        digests = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if action == "revision":
            return httpx2.Response(200, json={"id": self.name, "sha": commit})
        if action == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": digests[name]}
                for name, data in files.items()
            ]
            return httpx2.Response(200, json=tree)
        headers = {"X-Repo-Commit": commit, "ETag": digests[file_name[0]]}
        return httpx2.Response(200, headers=headers, content=files[file_name[0]])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    commits = {
        OLD_COMMIT: save(tmp_path / "old", "llama", eos_token_id=1),
        NEW_COMMIT: save(tmp_path / "new", "llama", eos_token_id=2),
    }
    mock = MockHub(f"org/{tmp_path.name}", commits)
    transport = httpx2.MockTransport(mock.handle_request)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
    yield mock
    huggingface_hub.set_client_factory(_http.default_client_factory)


def load_env(model, **settings):
    overrides = {"env": {"model": model, **settings}}
    return ladle.load_recipe("language/toy_ppo", overrides).env


@pytest.mark.parametrize(
    ("revision", "commit", "end_token"), [("none", NEW_COMMIT, 2), ("v1", OLD_COMMIT, 1)]
)
def test_revision_resolves_to_a_commit_that_then_needs_no_request(hub, revision, commit, end_token):
    env = load_env(hub.name, revision=revision).resolve_settings()
    assert env.revision == commit
    hub.paths.clear()
    assert env.resolve_settings().with_data().vocabulary.end_tokens == (end_token,)
    assert not hub.paths


def test_classifier_revision_resolves_to_a_commit(hub):
    assert Classifier(model=hub.name, revision="v1").resolve_settings().revision == OLD_COMMIT


def test_only_indexed_shards_of_the_revision_are_downloaded(hub):
    directory = hub.commits[OLD_COMMIT]
    shutil.copy(directory / "model.safetensors", directory / "model_old.safetensors")
    (directory / "model.safetensors").rename(directory / "part.safetensors")
    index = {"weight_map": {"model.norm.weight": "part.safetensors"}}
    (directory / "model.safetensors.index.json").write_text(json.dumps(index))
    assert load_env(hub.name, revision="v1").with_data().vocabulary.model.tensors()
    downloaded = {path for path in hub.paths if path.endswith(".safetensors")}
    assert downloaded == {f"/{hub.name}/resolve/{OLD_COMMIT}/part.safetensors"}


@pytest.mark.parametrize(
    ("error_code", "message"),
    [
        ("GatedRepo", "gated model. Accept its terms at .* `hf auth login`"),
        ("RepoNotFound", "Check the name, or for a private model log in"),
    ],
)
def test_access_error_gives_its_reason_and_a_fix(hub, error_code, message):
    hub.error_code = error_code
    with pytest.raises(ladle.InputError, match=message):
        ladle.build(ladle.load_recipe("language/toy_ppo", {"env.model": hub.name}))


def test_unknown_revision_and_revision_of_a_directory_are_refused(hub):
    for model, message in [(hub.name, "expected a branch"), (hub.commits[OLD_COMMIT], "directory")]:
        overrides = {"env.model": model, "env.revision": "v9"}
        with pytest.raises(ladle.InputError, match=f'env.revision: got "v9", .*{message}'):
            ladle.build(ladle.load_recipe("language/toy_ppo", overrides))


@pytest.mark.slow
def test_run_records_its_commit_and_loads_it_after_the_branch_moves(hub, tmp_path):
    overrides = {"env.model": hub.name, "run.iterations": 1, "rollout.num_envs": 4}
    result = ladle.run("language/toy_ppo", overrides, out=tmp_path / "run", quiet=True)
    assert f'revision = "{NEW_COMMIT}"' in (result.folder / "recipe.toml").read_text()
    hub.refs["main"] = OLD_COMMIT
    assert ladle.load_agent(result.folder).env.vocabulary.end_tokens == (2,)
