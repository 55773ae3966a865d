"""Each option that several commands share."""

from collections.abc import Iterator

from reference.cli import flags_table, shared_flags
from reference.markup import paragraph


def page() -> Iterator[str]:
    yield "# Options"
    yield paragraph(
        "These options mean the same in every [command](commands.md) that takes them. Where vLLM has a "
        "setting, the option has its name, and the default of [the chosen release](releases.md)."
    )
    yield paragraph(
        "In Python and in the file of a sweep or a study, write the name with underscores: --max-num-seqs is "
        "`max_num_seqs`, and --no-enable-prefix-caching is `enable_prefix_caching=False`."
    )
    for heading, flags in shared_flags().items():
        yield f"## {heading}"
        yield flags_table(flags)
