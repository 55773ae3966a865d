"""A model's layer groups and page sizes, as `jsim model --json` prints them."""

import math
from typing import Any

from jsim.models.deployment import Deployment
from jsim.models.model import Kind
from jsim.models.toml_file import as_fields, group_fields
from jsim.models.weights import QUANTIZATIONS, count_params, weights_bytes


def describe_deployment(deployment: Deployment, max_model_len: int, block_size: int) -> dict[str, Any]:
    whole = deployment.whole
    sized = all(model.shape and model.shape.quantization in QUANTIZATIONS for model in deployment.models)
    # Embeddings borrow another group's page, so they have none of their own.
    pages = [
        None if group.kind is Kind.EMBEDDING else group.page_bytes(block_size) for group in deployment.groups
    ]
    own_pages = [size for size in pages if size]
    growing = [
        group for group in deployment.groups if group.kind not in (Kind.STATE, Kind.CROSS, Kind.EMBEDDING)
    ]
    return as_fields(whole) | {
        "params": count_params(whole) if whole.shape else None,
        "max_model_len": max_model_len,
        "tensor_parallel_size": deployment.gpus,
        "weights_bytes": sum(map(weights_bytes, deployment.models)) if sized else None,
        "groups": [group_fields(group) for group in deployment.groups],
        "draft_groups": len(deployment.draft.groups) if deployment.draft else 0,
        "kv_bytes_per_token": sum(group.entry_bytes for group in growing),
        "block_size": block_size,
        "small_page_bytes": pages,
        "gcd_page_bytes": math.gcd(*own_pages),
        "max_page_bytes": max(own_pages),
        "lcm_page_bytes": math.lcm(*own_pages),
    }
