from collections import Counter

import pytest

from jsim.workloads import arxivqa
from jsim.workloads.workload import Recipe


def test_arxivqa_defaults():
    source = arxivqa.make(Recipe(131072))
    trace = source.trace
    documents = Counter(segments[0] for segments in trace.segments)
    assert (len(documents), set(documents.values())) == (16, {4})
    assert all(55_000 <= length <= 129_000 for _, length in documents)
    assert trace.input_len.mean() == pytest.approx(92_000, rel=0.01)
    assert (set(trace.output_len), set(trace.arrival_ns)) == ({150}, {0})
    assert source.stand_in
    assert not source.notes


def test_the_seed_alone_decides():
    first, again, other = (arxivqa.make(Recipe(131072, seed)).trace.segments for seed in (0, 0, 1))
    assert first == again != other


def test_lengths_and_count_can_be_set():
    trace = arxivqa.make(Recipe(131072, num_requests=201, input_len=5000, output_len=9)).trace
    assert (len(trace), set(trace.output_len)) == (201, {9})
    assert trace.input_len.mean() == pytest.approx(5000, rel=0.01)


def test_a_shorter_model_gets_shorter_documents_and_a_note():
    source = arxivqa.make(Recipe(8192))
    assert 7800 < (source.trace.input_len + source.trace.output_len).max() <= 8192
    assert "scaled" in source.notes[0]
