"""Reading a Hugging Face config.json by its conventions. It is read as data: no model's code is run."""
