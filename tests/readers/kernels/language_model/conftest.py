import json

import pytest

import gpuwhy


@pytest.fixture(scope="session")
def predicted(tmp_path_factory):
    """Predicts a request to the model of a config, through its file."""
    path = tmp_path_factory.mktemp("model") / "config.json"

    def predict(config, **options):
        path.write_text(json.dumps(config))
        return gpuwhy.predict(path, **{"device": "H100", "prompt": 64, "generate": 2} | options)

    return predict
