import pytest

import tiny_models


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {name: tiny_models.save(root / name, name) for name in tiny_models.CONFIGS}
