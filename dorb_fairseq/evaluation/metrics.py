"""Measures systems' outputs with rewards, under a protocol if one is named."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress, islice

import numpy as np

from dorb_fairseq import __version__
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.checks import check_writing, warn_of_mismatch, warn_of_normal_forms
from dorb_fairseq.evaluation.protocols import find_protocol
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.summaries import SENTENCE_BREAK, with_line_breaks
from dorb_fairseq.rewards import Reward, load_reward
from dorb_fairseq.rewards.base import MissingExtra, rows_by_language
from dorb_fairseq.rewards.loading import BUILT_IN, describe_unknown
from dorb_fairseq.rewards.spec import parse_spec, split_list
from dorb_fairseq.rewards.tokenizers.base import sharing_tokens
from dorb_fairseq.text.languages import UNSPACED, Writing, language_of
from dorb_fairseq.text.scripts import UNKNOWN_IN_REFERENCE

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurement:
    """One metric on one set of inputs. A run is one file of outputs."""

    reward: Reward
    statistics: np.ndarray  # [runs, inputs, S]
    signature: str

    def scores(self) -> list[float]:
        return self.reward.reported_scores(self.statistics.sum(axis=1)).tolist()


class Metrics:
    def __init__(
        self,
        specs: str | None,
        protocol: str | None,
        lang: str,
        lang_flag: str = "--lang",
        learned: str | None = None,
    ) -> None:
        """`learned`, even if empty, adds the protocol's learned columns, with any options."""
        self._lang, self._lang_flag = language_of(lang), lang_flag
        self._protocol_name = protocol and protocol.lower()
        self._protocol = find_protocol(self._protocol_name, self._lang)
        self._rewards: dict[str, Reward] = {}
        self._ruled: set[str] = set()  # the names that the protocol defines
        self._learned: set[str] = set()  # those of its learned columns

        added = self._learned_specs(learned, is_whole_table=specs is None)
        wanted = self._protocol.table if specs is None and self._protocol else specs
        for spec in split_list(wanted or ""):
            try:
                self._add(spec)
            except MissingExtra as error:
                if specs is not None:
                    raise
                logger.warning("leaving out %s: %s", spec, error.__cause__ or error)
        for spec in added:
            self._add(spec)
        if not self._rewards:
            raise DorbError(f"name a --protocol, or --metrics from {', '.join(BUILT_IN)}")

    def reward(self, name: str) -> Reward:
        return self._rewards[name]

    def check_examples(self, examples: Sequence[Example]) -> None:
        for reward in self._rewards.values():
            reward.check_examples(examples)

    @sharing_tokens()
    def measure(
        self, runs: Sequence[Sequence[str]], examples: Sequence[Example]
    ) -> dict[str, Measurement]:
        """Each metric on all inputs, followed by the protocol's subsets, such as `bleu_seen`,
        or by each of several languages, such as `bleu_zh`."""
        self.check_examples(examples)  # before any metric takes its time
        languages = rows_by_language(examples, self._lang)
        self._check_languages(languages, examples)
        wanted = "".join(text for example in examples for text in example.references)
        if "\n" in wanted and SENTENCE_BREAK not in wanted:
            runs = [[with_line_breaks(text) for text in outputs] for outputs in runs]
        for outputs in runs:
            warn_of_normal_forms(outputs, examples)
        for outputs in runs if self._rewards.keys() - self._ruled else ():
            warn_of_mismatch(outputs, examples)
        examples = _hide_unknown_words(examples)
        subsets = {"": np.ones(len(examples), dtype=bool)}
        subsets |= {f"_{name}": chosen for name, chosen in self.subsets(examples).items()}
        spoken = dict.fromkeys(subsets, sorted(languages))
        for lang in sorted(languages) if len(languages) > 1 else ():
            subsets[f"_{lang}"] = np.isin(np.arange(len(examples)), languages[lang])
            spoken[f"_{lang}"] = [lang]
        limit = self._protocol.max_references if self._protocol else None
        counted: Sequence[Example] = [replace(e, references=e.references[:limit]) for e in examples]
        views = dict.fromkeys(self._learned, (runs, counted))
        views |= dict.fromkeys(self._ruled, self._normalise(runs, counted))
        self._warn_of_unsplit_sentences(runs[0])
        measurements = {}
        for name, reward in self._rewards.items():
            texts, inputs = views.get(name, (runs, examples))
            statistics = np.stack([reward.statistics(outputs, inputs) for outputs in texts])
            references = np.array([len(example.references) for example in inputs])
            for own in statistics:
                reward.require_application(own, f"the {len(inputs):,} inputs")
            for suffix, chosen in subsets.items():
                signature = self._sign(reward, references[chosen], spoken[suffix])
                part = statistics[:, chosen]
                if not reward.applies(np.concatenate(part)).any():
                    continue
                if suffix and reward.needs_training_references:  # CIDEr's idf is per subset
                    own = list(compress(inputs, chosen))
                    part = np.stack(
                        [reward.statistics(list(compress(t, chosen)), own) for t in texts]
                    )
                measurements[name + suffix] = Measurement(reward, part, signature)
        return measurements

    def subsets(self, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        """The protocol's parts of these inputs, as masks."""
        masks = self._protocol.subsets(examples) if self._protocol else {}
        return {name: chosen for name, chosen in masks.items() if chosen.any()}

    def _check_languages(self, languages: Iterable[str], examples: Sequence[Example]) -> None:
        for lang in languages:
            find_protocol(self._protocol_name, lang)
        ruled = [reward for name, reward in self._rewards.items() if name in self._ruled]
        check_writing(ruled[:1], examples, self._lang_flag, self._protocol_name)
        others = [reward for reward in self._rewards.values() if reward not in ruled]
        check_writing(others, examples, self._lang_flag)

    def _warn_of_unsplit_sentences(self, outputs: Sequence[str]) -> None:
        for name in self._rewards.keys() - self._ruled:
            if not getattr(self._rewards[name], "splits_sentences", True) and not any(
                "\n" in text for text in outputs
            ):
                logger.warning(
                    "%s takes each output as one sentence, as rouge-score does: "
                    "add :split=true to find their sentences, as the reward does",
                    name,
                )

    def _learned_specs(self, choices: str | None, is_whole_table: bool) -> list[str]:
        if not (self._protocol and self._protocol.learned):
            if choices is not None:
                raise DorbError(
                    "--learned needs --protocol squad or webnlg2017; "
                    "otherwise name a learned metric in --metrics"
                )
            return []
        if choices is None and is_whole_table:
            columns = " and ".join(self._protocol.learned)
            logger.warning("leaving out %s: add --learned to fetch and run the models", columns)
        return [] if choices is None else self._protocol.learned_specs(choices)

    def _add(self, spec: str) -> None:
        parsed = parse_spec(spec)
        name = None if parsed.location else parsed.name.lower()
        if name and name not in BUILT_IN:
            raise DorbError(describe_unknown("metric", name, BUILT_IN))
        if name and self._protocol and name in self._protocol.definitions:
            if parsed.options:
                raise DorbError(
                    f"{self._protocol_name} fixes how {name} is scored: drop its options"
                )
            reward = self._protocol.definitions[name]()
            reward.name, reward.misreads = name, UNSPACED | {Writing.MARKED}
            self._ruled.add(name)
        elif name and self._protocol and name in self._protocol.learned:
            defaults = self._protocol.learned[name].items()
            spec += "".join(f":{key}={x}" for key, x in defaults if key not in parsed.options)
            reward = load_reward(spec, self._lang)
            self._learned.add(reward.name)
        else:
            reward = load_reward(spec, self._lang)
        if reward.name in self._rewards:
            raise DorbError(f"two metrics are called {reward.name}; drop one, or add :name=OTHER")
        reward.as_written = True
        self._rewards[reward.name] = reward

    def _normalise(
        self, runs: Sequence[Sequence[str]], examples: Sequence[Example]
    ) -> tuple[Sequence[Sequence[str]], Sequence[Example]]:
        protocol = self._protocol
        if not (protocol and self._ruled):
            return runs, examples
        kept = [example.references for example in examples]
        references = iter(protocol.normalise_references(list(chain.from_iterable(kept))))
        inputs = [
            replace(example, references=list(islice(references, len(texts))))
            for example, texts in zip(examples, kept, strict=True)
        ]
        return list(map(protocol.normalise_outputs, runs)), inputs

    def _sign(self, reward: Reward, references: np.ndarray, languages: Sequence[str]) -> str:
        fewest, most = references.min(), references.max()
        is_ruled = reward.name in self._ruled | self._learned
        parts = [
            f"protocol:{self._protocol_name if is_ruled else 'none'}",
            f"inputs:{len(references)}",
            f"nrefs:{most}" if fewest == most else f"nrefs:{fewest}-{most}",
            f"lang:{'+'.join(languages)}",
            _join_settings(reward.in_language(lang).settings for lang in languages),
            f"dorb:{__version__}",
        ]
        return "|".join(filter(None, parts))


def _join_settings(settings: Iterable[str]) -> str:
    """Where languages differ in a setting, it lists the value of each, as in `tok:13a+zh`."""
    joined = []
    for own in zip(*(text.split("|") for text in settings), strict=True):
        values = [pair.partition(":")[2] for pair in own[1:]] if len(set(own)) > 1 else []
        joined.append("+".join([own[0], *values]))
    return "|".join(joined)


def _hide_unknown_words(examples: Sequence[Example]) -> Sequence[Example]:
    if not any("<unk>" in text for example in examples for text in example.references):
        return examples
    logger.warning("the references hold <unk>, which matches nothing: raw ones would be better")
    hide = partial(re.sub, "<<unk>>|<unk>", UNKNOWN_IN_REFERENCE)
    return [replace(e, references=list(map(hide, e.references))) for e in examples]
