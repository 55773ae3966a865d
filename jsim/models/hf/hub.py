"""Fetching a config, and nothing else, from the Hugging Face Hub."""

from pathlib import Path

from jsim.errors import InputError

_OR_LOCAL = "or pass a config.json that you have, or a preset"


def fetch_config(name: str) -> Path:
    import huggingface_hub  # slow to import, and most runs name a preset
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(name, "config.json"))
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms on its Hugging Face page and set HF_TOKEN, {_OR_LOCAL}."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"{name} is neither a path here nor a model on Hugging Face. Check the spelling, or set HF_TOKEN "
            "if the model is private."
        ) from None
    except errors.LocalEntryNotFoundError:
        raise InputError(
            f"{name} is no path here, its config is not cached, and Hugging Face is offline or would not "
            f"serve it. Check the connection and HF_HUB_OFFLINE, {_OR_LOCAL}."
        ) from None
    except errors.EntryNotFoundError:
        raise InputError(f"{name} has no config.json. Name the model that it was converted from.") from None
    except OSError as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot fetch the config of {name} ({cause}). Try again, {_OR_LOCAL}.") from None
