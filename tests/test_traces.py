import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsim import InputError
from jsim.traces.prefixes import PrefixTree
from jsim.traces.reader import read_trace

VIDUR = "arrived_at,num_prefill_tokens,num_decode_tokens\n1.5,600,7\n1.75,30,2\n"
AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
    "2023-11-16 23:59:59.9000000,600,7\r\n2023-11-17 00:00:00.1500000,30,2"
)
MOONCAKE = (
    '{"timestamp": 1500, "input_length": 600, "output_length": 7, "hash_ids": [4, 5]}\n'
    '{"timestamp": 1750, "input_length": 30, "output_length": 2, "hash_ids": [4]}\n'
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="trace.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(tmp_path / name, **options)

    return read


def columns(source):
    return [
        column.tolist()
        for column in (source.trace.arrival_ns, source.trace.input_len, source.trace.output_len)
    ]


SAME_REQUESTS = {
    "vidur": VIDUR,
    "azure": AZURE,
    "mooncake": MOONCAKE,
    "byte order mark": "\ufeff" + MOONCAKE,
    "old Mac line ends": VIDUR.replace("\n", "\r"),
    "tabs": VIDUR.replace(",", "\t"),
    "semicolons and decimal commas": VIDUR.replace(",", ";").replace(".", ","),
    "title and blank rows": "My trace,,\n\n" + VIDUR + ",,\n\n",
    "capitals and spaces": VIDUR.upper().replace("_", " ").replace(",", " , "),
    "counts as floats": VIDUR.replace("600", "600.0"),
    "pandas' index": ",arrived_at,num_prefill_tokens,num_decode_tokens\n0,1.5,600,7\n1,1.75,30,2\n",
    "time zones": AZURE.replace(" 23:59:59.9000000", "T23:59:59.9Z").replace(
        "00:00:00.1500000", "01:00:00.15+01:00"
    ),
    "mooncake as CSV": 'timestamp,input_length,output_length,hash_ids\n0,600,7,"[4, 5]"\n250,30,2,[4]\n',
}


@pytest.mark.parametrize("content", SAME_REQUESTS.values(), ids=SAME_REQUESTS)
def test_files_as_people_save_them(read, content):
    source = read(content)
    assert columns(source) == [[0, 250_000_000], [600, 30], [7, 2]]
    assert not source.notes


def test_gzip(read):
    assert columns(read(gzip.compress(AZURE.encode()), "trace.csv.gz")) == columns(read(AZURE))


def test_mooncake_ids_become_segments(read):
    assert read(MOONCAKE).trace.segments == [[(0, 600)], [(0, 30)]]


def test_ids_may_cover_part_of_a_prompt_once_their_size_is_given(read):
    source = read(MOONCAKE, block_size=64)
    assert source.trace.segments == [[(0, 128)], [(0, 30)]]
    assert "cover 25%" in source.notes[0]


def test_a_log_that_only_has_mooncakes_names_is_told_its_unit(read):
    log = "timestamp,input_length,output_length\n0,5,6\n2000,7,8\n"
    assert "milliseconds, so the arrivals span 2.0 s" in read(log).notes[0]
    assert not read(log, format_name="mooncake").notes


def test_lengths_alone_start_at_once_and_say_so(read):
    source = read("num_prefill_tokens,num_decode_tokens,num_total_tokens\n5,6,11\n7,8,15\n")
    assert columns(source) == [[0, 0], [5, 7], [6, 8]]
    assert "start at once" in source.notes[0]


def test_failed_requests_are_skipped_aloud(read):
    source = read(VIDUR + "2,50,0\n")
    assert (len(source.trace), source.details["skipped"]) == (2, 1)
    assert "skipped: 1" in source.notes[0]


def test_a_limit_stops_before_the_rest_is_read(read):
    assert len(read(VIDUR + "broken\n", limit=2).trace) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VIDUR + "\n2,many,3\n", "line 5: num_prefill_tokens must be a whole number.*'many'"),
        (VIDUR + "2,-4,3\n", "line 4: num_prefill_tokens"),
        (VIDUR + "2,4.5,3\n", "line 4: num_prefill_tokens"),
        (VIDUR + "2,2.000,3\n", "line 4: num_prefill_tokens"),
        (VIDUR + "2,1,293,3\n", "line 4: 4 values stand under 3"),
        (VIDUR + "2,4\n", "line 4: num_decode_tokens is missing"),
        (VIDUR + "nan,4,3\n", "line 4: arrived_at must be a number of seconds"),
        (VIDUR + "#N/A,4,3\n", "line 4: arrived_at must be a number of seconds"),
        (VIDUR + "1e12,4,3\n", "over ten years"),
        (AZURE + "\r\n11/12/2023 10:00,4,3", "line 4: TIMESTAMP must be a time"),
        (MOONCAKE + '{"timestamp": 1', "line 3: expected one JSON object"),
        (MOONCAKE.replace('"timestamp"', '"time"'), "line 1: timestamp is missing"),
        (MOONCAKE.replace("7,", "true,"), "line 1: output_length"),
        (MOONCAKE.replace("[4]", "[4, 6]"), "line 2: 2 hash_ids.*--trace-block-size"),
        (MOONCAKE.replace("600", "6000"), "line 1: 2 hash_ids.*--trace-block-size"),
        (MOONCAKE.replace("[4]", '{"system": [4]}'), "line 2: hash_ids must be a list"),
        (MOONCAKE.replace("{", '{"parent_chat_id": -1, '), "Bailian"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a,b\n1,2\n", "no header"),
        ('{"a": 1}', "no format that jsim knows"),
        ("", "no requests"),
        (VIDUR.splitlines()[0], "no requests"),
        (VIDUR.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@given(st.lists(st.lists(st.integers(0, 2), max_size=6), max_size=8))
def test_prompts_are_in_one_segment_exactly_as_far_as_they_agree(prompts):
    tree = PrefixTree(1)
    paths = [tree.add(prompt, len(prompt)) for prompt in prompts]
    names = {
        (tuple(prompt[: at + 1]), (next(segment for segment, end in path if end > at), at))
        for prompt, path in zip(prompts, paths, strict=True)
        for at in range(len(prompt))
    }
    assert len(names) == len({prefix for prefix, _ in names}) == len({name for _, name in names})


@pytest.mark.parametrize(
    "name", ["azure2023_code_first500.csv.gz", "azure2024_code_10rows.csv", "arxiv_float_tokens.csv"]
)
def test_published_files(reference_data, name):
    folder = reference_data / "traces/awkward"
    expected = json.loads((folder / "expected.json").read_text())[name]
    arrivals, inputs, outputs = columns(read_trace(folder / name))
    assert (len(inputs), sum(inputs), sum(outputs)) == tuple(
        expected[key] for key in ("requests", "input_tokens", "output_tokens")
    )
    assert max(arrivals) / 1e9 == pytest.approx(expected["span_s"] or 0, abs=1e-3)


@pytest.mark.parametrize(
    "name", ["bailian_traceA_24rows.jsonl", "ragpulse_first200.jsonl", "azure_lmm2025_10rows.csv"]
)
def test_lookalikes_are_refused_and_not_misread(reference_data, name):
    with pytest.raises(InputError, match=name):
        read_trace(reference_data / "traces/awkward" / name)
