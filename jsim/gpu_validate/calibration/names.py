"""What a calibration can time, and the files that it writes. Reading these needs no torch."""

FORMAT_VERSION = 1

KINDS = (
    *("page_size", "page_first", "split", "slab_tables", "contiguous", "mapping", "state_copy"),
    *("shared_prefix", "decode", "prefill", "mixed", "encoder", "host_copy"),
    *("gemm", "elementwise", "mamba", "gdn", "passes"),
)

SUMMARY_FILE, CAMPAIGN_FILE = "calibration.json", "campaign.json"
START_FILE, PROFILE_FILE, SERVER_FILE = "start.toml", "profile.toml", "server.toml"
