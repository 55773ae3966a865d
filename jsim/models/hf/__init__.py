"""Reading a Hugging Face config.json by its conventions. It is read as data: no model's code is run.

To teach jsim a new family:

1. If transformers knows the family, write defaults.json again with scripts/config_defaults.py. What only the
   family's code shows, such as a gate that no field announces, goes in families.toml.
2. If it has a new name for a known field, add the name where that field is read, in `layers`, `mixers`,
   `sparse` or `mlps`. Write defaults.json again, and add a line to `CONVENTIONS` in
   tests/models/test_configs.py.
3. For a preset, save what `jsim model NAME --toml` prints in jsim/models/presets, and add its `source`.
"""
