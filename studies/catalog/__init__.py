"""Every study, by name: its methods, flags, budget and rates."""

from studies.catalog import defaults, floors, papers
from studies.design import PaperStudy, TimedStudy

STUDIES: dict[str, PaperStudy | TimedStudy] = {
    study.name: study for part in (papers, defaults, floors) for study in part.STUDIES
}
