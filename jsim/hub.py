"""Fetching single files from the Hugging Face Hub. `otherwise` ends an error with another way out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jsim.errors import InputError


def download(name: str, file: str, otherwise: str, *, dataset: bool = False) -> Path:
    import huggingface_hub  # slow to import, and most runs need nothing from the Hub

    with _explained(name, file, otherwise, "data set" if dataset else "model"):
        if dataset:
            return Path(huggingface_hub.hf_hub_download(name, file, repo_type="dataset"))
        return Path(huggingface_hub.hf_hub_download(name, file))


def dataset_files(name: str, otherwise: str) -> list[str]:
    import huggingface_hub

    with _explained(name, "list of files", otherwise, "data set"):
        return huggingface_hub.list_repo_files(name, repo_type="dataset")


@contextmanager
def _explained(name: str, file: str, otherwise: str, kind: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms on its Hugging Face page and set HF_TOKEN, {otherwise}."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"{name} is neither a path here nor a {kind} on Hugging Face. Check the spelling, or set "
            f"HF_TOKEN if the {kind} is private."
        ) from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled):
        raise InputError(
            f"{name} is no path here, its {file} is not cached, and Hugging Face is offline or would not "
            f"serve it. Check the connection and HF_HUB_OFFLINE, {otherwise}."
        ) from None
    except errors.EntryNotFoundError:
        raise InputError(
            f"{name} has no {file}. Name the {kind} that it was made from, {otherwise}."
        ) from None
    except Exception as error:  # those of the HTTP client, which differs between versions, share no base
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot fetch the {file} of {name} ({cause}). Try again, {otherwise}.") from None
