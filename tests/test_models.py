import csv

import pytest

from jsim import InputError
from jsim.models.catalog import load_model, preset_names
from tests.cases import full, sliding

TOY = """
name = "toy"
max_model_len = 4096

[[groups]]
kind = "sliding"
layers = 3
window = 1024
bytes_per_token = 4096

[[groups]]
kind = "full"
layers = 1
bytes_per_token = 512
"""


def load(tmp_path, text):
    path = tmp_path / "model.toml"
    path.write_bytes(text.encode())
    return load_model(path)


@pytest.mark.parametrize("text", [TOY, "\ufeff" + TOY.replace("\n", "\r\n"), "format_version = 1" + TOY])
def test_a_model_by_hand(tmp_path, text):
    model = load(tmp_path, text)
    assert (model.name, model.max_model_len, model.shape) == ("toy", 4096, None)
    assert model.groups == (sliding(1024, 4096, layers=3), full(512))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("window = 1024\n", "", "entry 1 of groups: window is missing"),
        ("window", "windows", "Did you mean 'window'"),
        ('"sliding"', '"slidng"', "Did you mean 'sliding'"),
        ('"sliding"', '"full"', "a full group has no window"),
        ("layers = 1", "layers = 0", "entry 2 of groups: layers must be a whole number"),
        ("layers = 1", "layers = true", "layers must be a whole number"),
        ("layers = 1", "layers = ", "line 13"),
        ('name = "toy"', "format_version = 2", "Upgrade jsim"),
    ],
)
def test_a_bad_file_names_itself_and_the_field(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"model\.toml.*{message}"):
        load(tmp_path, TOY.replace(old, new))


@pytest.mark.parametrize("name", preset_names())
def test_presets_match_the_published_geometry(name, reference_data):
    with (reference_data / "configs/geometry.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["model"] == name]
    model = load_model(name)
    assert {(g.kind, g.layers, g.window or 0, g.bytes_per_token) for g in model.groups} == {
        (row["kind"], int(row["layers"]), int(row["window"] or 0), int(row["bytes_per_token_per_layer"]))
        for row in rows
    }
    assert model.shape.params(model.layers) == pytest.approx(float(rows[0]["params"]), rel=0.001)
