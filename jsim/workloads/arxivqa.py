"""Questions on long documents, after the arXiv-QA workload of the Jenga paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jsim.config.settings import Count, Counts
from jsim.errors import InputError
from jsim.request import Segment
from jsim.traces.trace import Source, Trace, check_count
from jsim.units import ceil_div
from jsim.workloads.lengths import Draw, shuffled, spread
from jsim.workloads.workload import Recipe, Workload

_OUTPUT_LEN = 150


@dataclass(frozen=True, kw_only=True)
class ArxivQa(Workload):
    """Questions on long documents, in a shuffled order.

    A prompt is a document and then a short question, so the questions on one document share all but their
    last few tokens. The mean of 92,000 tokens, the four questions and the output of 150 tokens are from the
    Jenga paper's runs with Ministral (arXiv 2503.18292v1). The even spread of lengths is jsim's assumption.
    """

    name = "arxivqa"
    default_model = "ministral-8b"
    default_requests = 64

    documents: Count | None = None
    """The number of documents. By default there are as many as the requests need, which is 16."""
    questions: Count = 4
    """The questions on each document, unless `documents` and `--num-requests` together decide that."""
    question_len: Count = 8
    """The tokens of a question."""
    shortest: Count = 55_000
    """The tokens of the shortest document. `--input-len` scales the range of lengths to that mean."""
    longest: Count = 129_000
    """The tokens of the longest document."""
    lengths: Counts | None = None
    """The tokens of each document, in place of a range, as in `66539:75768`."""
    answers: Counts | None = None
    """The shortest and the longest output, as in `50:100`. Lengths are drawn evenly between them."""
    articles: Count = 1
    """With a data set, the articles that are joined into one document. The Jenga paper has 8.2 on average."""

    def __post_init__(self) -> None:
        if self.lengths and (self.has_range or self.documents not in (None, len(self.lengths))):
            raise InputError("arxivqa:lengths takes the place of shortest, longest and documents.")
        if self.answers and (len(self.answers) != 2 or self.answers[0] > self.answers[1]):
            raise InputError("arxivqa:answers is the shortest and the longest output, such as 50:100.")

    @property
    def has_range(self) -> bool:
        return (self.shortest, self.longest) != (ArxivQa.shortest, ArxivQa.longest)

    def counts(self, recipe: Recipe, default: int) -> tuple[int, int]:
        """Documents and requests. If both are given, they decide the questions on each."""
        documents = len(self.lengths) if self.lengths else self.documents
        requests = recipe.num_requests or (documents * self.questions if documents else recipe.count(default))
        check_count(requests)
        return min(requests, documents or ceil_div(requests, self.questions)), requests

    def _output_range(self, recipe: Recipe) -> tuple[int, ...]:
        if self.answers and recipe.output_len:
            raise InputError("--output-len cannot be used with arxivqa:answers.")
        return self.answers or (recipe.output_len or _OUTPUT_LEN,) * 2

    def room(self, recipe: Recipe) -> int:
        """For a document."""
        return recipe.room(self._output_range(recipe)[1] + self.question_len)

    def ask(self, documents: Sequence[Sequence[Segment]], count: int, recipe: Recipe, draw: Draw) -> Trace:
        paths = shuffled([documents[n % len(documents)] for n in range(count)], draw)
        lengths = [path[-1][1] + self.question_len for path in paths]
        least, most = self._output_range(recipe)
        outputs = [least + int(each * (most - least + 1)) for each in spread(count, draw)]
        return Trace.of([0] * count, lengths, outputs, paths)

    def make(self, recipe: Recipe) -> Source:
        if self.shortest > self.longest:
            raise InputError(f"arxivqa's shortest, {self.shortest:,}, exceeds its longest, {self.longest:,}.")
        if self.articles != 1:
            raise InputError("arxivqa:articles goes with --dataset.")
        if recipe.input_len is not None and recipe.input_len <= self.question_len:
            raise InputError(
                f"--input-len must be more than {self.question_len}, the length of arxivqa's question."
            )
        ends = self.lengths or (self.shortest, self.longest)
        mean, longest, room, notes = sum(ends) / len(ends), max(ends), self.room(recipe), []
        scale = (recipe.input_len - self.question_len) / mean if recipe.input_len else 1.0
        if longest * scale > room:
            notes.append(
                f"arxivqa's documents were scaled to {room / (longest * scale):.1%} of their length, to "
                f"fit the model's limit of {recipe.max_model_len:,} tokens."
            )
            scale = room / longest

        # One length from each equal slice of the range, so that even a few documents have close to its mean.
        (documents, count), draw = self.counts(recipe, self.default_requests), recipe.random()
        slice_len = (self.longest - self.shortest) / documents
        unscaled = self.lengths or [self.shortest + (n + draw()) * slice_len for n in range(documents)]
        lengths = [max(1, int(scale * each)) for each in unscaled[:documents]]
        trace = self.ask([[each] for each in enumerate(lengths)], count, recipe, draw)
        is_decided = recipe.num_requests and (self.documents or self.lengths)
        needless = {"questions": "the documents and --num-requests decide them"} if is_decided else {}
        drawn = replace(self, documents=documents, lengths=self.lengths and self.lengths[:documents])
        return drawn.source(trace, notes, **needless)
