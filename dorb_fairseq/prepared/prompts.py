"""A decoder-only model's vocabulary: sources become its prompts, and targets continue them."""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import TURNS, Example, Turn
from dorb_fairseq.limits import USUAL_LENGTH
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.pretrained import is_decoder_only, load_config, positions_of

_SEAM = "\ufdd0"  # which Unicode keeps for a program's own use; no token may span it
_ANSWER = "\ufdd1"
_SHORTEST_MESSAGE = 16  # tokens; a chat with too many messages for that loses its middle ones


class PromptVocabulary(TokenizerVocabulary):
    """A source ends in EOS like any other, and the model leaves that one out."""

    kind = "prompts"

    @cached_property
    def has_template(self) -> bool:
        return bool(self.tokenizer.chat_template)

    def source_ids(self, text: str, source: str = "") -> list[int]:
        return self.input_ids(text, Example(text, []))

    def input_ids(self, text: str, example: Example) -> list[int]:
        if not self.has_template:
            first, *rest = self._as_text(self.with_prefix(text), self._specials).split(_SEAM)
            ids = self.tokenizer(first, verbose=False).input_ids or [self.eos]
            return [*ids, *self._continued(rest), self.eos]
        *earlier, last = example.extras.get(TURNS) or [{"role": "user", "content": text}]
        turns = [*earlier, {**last, "content": self.with_prefix(last["content"])}]
        safe = [{**x, "content": self._as_text(x["content"], self._markers)} for x in turns]
        first, *rest = self._render(safe, is_prompt=True).split(_SEAM)
        return [*self._plain(first), *self._continued(rest), self.eos]

    def ids(self, text: str, source: str = "") -> list[int]:
        is_spaced = not self.has_template and source[-1:].isspace()
        gap = "" if is_spaced or not text else self._gap
        return [
            *self._continued((gap + self._as_text(text, self._specials)).split(_SEAM)),
            self.eos,
        ]

    def cut_source(self, ids: list[int], limit: int) -> list[int]:
        """The longest messages lose their middles: roles and instructions stand at the ends."""
        if len(ids) <= limit:
            return ids
        runs = [list(run) for _, run in groupby(ids, set(self._markers.values()).__contains__)]
        too_long = bisect(range(limit), limit, key=lambda x: sum(min(len(run), x) for run in runs))
        longest = max(too_long - 1, _SHORTEST_MESSAGE)
        return _ends([token for run in runs for token in _ends(run, longest)], limit)

    def lost_in_source(self, text: str, ids: Sequence[int], source: str = "") -> set[str]:
        return self.lost_characters(text, self.ids(text))

    def _find_roles(self, name: str) -> None:
        self._name, self.opening = name, []
        self.eos = self._end_of_turn() if self.has_template else self.tokenizer.eos_token_id
        if self.eos is None:
            raise DorbError(f"the tokenizer of {name} has no EOS token, so no output could end")
        # Padding gets an id of its own: the tokenizer's is often EOS, or occurs in prompts.
        self.pad = self.unk = self.bos = self._add_padding()

    def _find_controls(self) -> set[int]:
        return {self.pad, self.eos, *self._specials.values()}

    @cached_property
    def _specials(self) -> dict[str, int]:
        added = self.tokenizer.added_tokens_decoder
        return {token.content: index for index, token in added.items() if token.special}

    @cached_property
    def _markers(self) -> dict[str, int]:
        """Those, and any other added tokens that the template writes."""
        added, template = self.tokenizer.get_added_vocab(), str(self.tokenizer.chat_template)
        own = {text: index for text, index in added.items() if text.strip() and text in template}
        return own | self._specials

    @cached_property
    def _around_answer(self) -> tuple[str, str]:
        """What the template writes between a prompt and its answer, and after the answer."""
        asked = [{"role": "user", "content": "a"}]
        whole = self._render([*asked, {"role": "assistant", "content": _ANSWER}], is_prompt=False)
        before, _, after = whole.partition(_ANSWER)
        return before.removeprefix(self._render(asked, is_prompt=True)), after

    @property
    def _gap(self) -> str:
        return " " if not self.has_template or self._around_answer[0] == " " else ""

    def _end_of_turn(self) -> int:
        """Gemma's, for one, is not its EOS."""
        closing = (x for x in self._plain(self._around_answer[1]) if x in self._specials.values())
        return next(closing, self.tokenizer.eos_token_id)

    def _render(self, turns: Sequence[Turn], is_prompt: bool) -> str:
        from jinja2 import TemplateError

        try:
            # Rewards are for the answer, and a reasoning model's thoughts would take its place.
            return self.tokenizer.apply_chat_template(
                list(turns), tokenize=False, add_generation_prompt=is_prompt, enable_thinking=False
            )
        except TemplateError as error:
            roles = ", ".join(turn["role"] for turn in turns)
            raise DorbError(
                f"the chat template of {self._name} refuses a chat of {roles}: {error}"
            ) from error

    def _as_text(self, text: str, tokens: Iterable[str]) -> str:
        """With a seam in whatever looks like one of the tokens, so that no text ends a turn."""
        text = self._respell(text)
        for token in filter(text.__contains__, tokens):
            text = text.replace(token, token[0] + _SEAM + token[1:])
        return text

    def _plain(self, text: str) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": False, "verbose": False}
        return self.tokenizer(text, **options).input_ids

    def _continued(self, texts: Sequence[str]) -> list[int]:
        """Without the space that SentencePiece puts before a text of its own."""
        line, found = self._plain("\n"), []
        for text in texts:
            ids = self._plain(f"\n{text}")
            found += ids[len(line) :] if ids[: len(line)] == line else self._plain(text)
        return found

    def _round_trip(self, text: str) -> str:
        return self._text(self.ids(text))


def vocabulary_for(
    name: str,
    prefix: str = "",
    spellings: Mapping[str, str] | None = None,
    langs: Sequence[str] = (),
) -> TokenizerVocabulary:
    """Of the kind that the model of this name reads."""
    kind = PromptVocabulary if is_decoder_only(name) else TokenizerVocabulary
    return kind(name, prefix, spellings, langs)


def length_limit(name: str, vocabulary: TokenizerVocabulary, asked: int | None = None) -> int:
    """`--max-length`, or its default. A prompt and its output share a model's positions."""
    if not isinstance(vocabulary, PromptVocabulary):
        return asked or min(USUAL_LENGTH, vocabulary.tokenizer.model_max_length)
    positions = positions_of(load_config(name))
    require_room(name, positions, limit := asked or min(USUAL_LENGTH, positions // 2))
    return limit


def require_room(name: str, positions: int, max_length: int) -> None:
    if 2 * max_length > positions:
        raise DorbError(
            f"{name} reads {positions} tokens of a prompt and its output together: "
            f"prepare with --max-length {positions // 2}"
        )


def _ends(ids: list[int], count: int) -> list[int]:
    return ids if len(ids) <= count else ids[: count // 2] + ids[count // 2 - count :]
