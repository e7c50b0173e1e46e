"""The `webnlg` task."""

from functools import cached_property

from fairseq.tasks import register_task

from dorb_fairseq.corpora.triples import linearise, parse_triple
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.planning.planner import Planner
from dorb_fairseq.prepared.manifest import PLANNER_FILE
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import PreparedConfig


@register_task("webnlg", dataclass=PreparedConfig)
class WebNLGTask(PreparedTask):
    """Text from RDF triples, from a folder made by `dorb prepare webnlg`."""

    name = "webnlg"

    def read_typed(self, line: str) -> Example:
        """A line is `subject | predicate | object`, with `&&` between triples."""
        triples = [parse_triple(text) for text in line.split("&&") if text.strip()]
        if not triples:
            raise DorbError("a line has no triples: write subject | predicate | object")
        order = self._planner.order([triples])[0] if self._planner else range(len(triples))
        return Example(linearise(triples[index] for index in order), [], {"triples": triples})

    @cached_property
    def _planner(self) -> Planner | None:
        path = self.folder / PLANNER_FILE
        files = self.manifest.files  # which version 0.1 did not list
        return (
            Planner.load(path) if path.exists() and (PLANNER_FILE in files or not files) else None
        )
