"""A MkDocs hook that keeps warnings under `--quiet`. Without them `--strict` has nothing to fail on."""

import logging

from mkdocs.config.defaults import MkDocsConfig


def on_config(config: MkDocsConfig) -> None:
    logger = logging.getLogger("mkdocs")
    logger.setLevel(min(logger.getEffectiveLevel(), logging.WARNING))
