"""Settles the flags that the user left out: from the run that resumes, or from what suits RL."""

import argparse
import json
import logging
import re
from contextlib import suppress
from dataclasses import fields
from enum import Enum
from typing import Any

import torch
from fairseq.dataclass.configs import FairseqConfig
from fairseq.registry import REGISTRIES
from omegaconf import OmegaConf, open_dict

from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.errors import DorbError
from dorb_fairseq.flags import flag_name
from dorb_fairseq.products import has_bfloat16_units
from dorb_fairseq.rewards.spec import parse_spec, split_list
from dorb_fairseq.training.estimators import ESTIMATORS

logger = logging.getLogger(__name__)

Settings = dict[str, Any]  # by path in fairseq's config, such as "optimization.lr"

BY_REWARDS = "rewards"  # our criteria's --best-checkpoint-metric, unless another is named
METRIC = "checkpoint.best_checkpoint_metric"
MAXIMIZE = "checkpoint.maximize_best_checkpoint_metric"
_BEAM_FLAGS = [entry.name for entry in fields(Beam)]

# With the validation inputs, these say what a best score means.
MEASURE = (
    METRIC, MAXIMIZE, "criterion.best_valid_size", "model.coverage_weight",
    *(f"criterion.{name}" for name in _BEAM_FLAGS),
)  # fmt: skip
_PRECISIONS = ("common.bf16", "common.fp16", "common.amp")
# A run that resumes may be given other values of these, to fit another machine or to go on longer.
_MAY_CHANGE = (
    *MEASURE, *_PRECISIONS, "dataset.valid_subset", "task.data", "model.hf_model",
    "dataset.batch_size", "dataset.max_tokens", "optimization.update_freq",
    "task.max_output_length", "criterion.sample_max_len_a", "criterion.sample_max_len_b",
    "criterion.rollout_max_tokens", "criterion.sampler", "criterion.report_accuracy",
    "lr_scheduler.total_num_update", "model.dropout", "criterion.average_weights",
)  # fmt: skip
# What runs did whose checkpoints are older than these flags.
_BEFORE_THEIR_FLAGS = {
    "criterion.sample_temperature": 1.0,
    "criterion.reward_level": "sentence",
    "criterion.average_weights": "none",
    "criterion.keep": None,
}
_PARTS = ("criterion", "optimizer", "lr_scheduler")  # all their flags are settings of a run
_OTHERS = ("common.seed", "optimization.lr", "optimization.clip_norm", "optimization.sentence_avg")
_NO_SETTINGS = ("given_flags", "max_update", "tpu", "maximize_best_checkpoint_metric")
_RUNNING_OPTIONS = re.compile(r":(batch_size|cache_size|timeout)=[^:,]*|:device=\w+(:\d+)?")
_NEEDS_REFERENCES = {"mle_weight": 0.0, "prior": "none", "transport_weight": 0.0, "mixer_step": 0}
_GUARD = 0.1


def note_given_flags(parser: argparse.ArgumentParser) -> None:
    """Has the parser fill in `given_flags`, to tell a flag that was typed from a default."""
    parse = parser.parse_known_args

    def parse_and_note(args: Any = None, namespace: Any = None) -> Any:
        flags, rest = parse(args, namespace)
        # argparse adds no default where the namespace has a value already.
        typed, _ = parse(args, argparse.Namespace(**dict.fromkeys(vars(flags))))
        flags.given_flags = ",".join(name for name, x in vars(typed).items() if x is not None)
        return flags, rest

    vars(parser)["parse_known_args"] = parse_and_note


def read(cfg: Any) -> Settings:
    """The settings in a run's whole config, or in that of a checkpoint, as plain values."""
    paths = [*_MAY_CHANGE, *_OTHERS]
    for part in _PARTS:
        # An older optimizer or scheduler has a copy of all flags, with no way to tell its own.
        names = cfg[part] if OmegaConf.is_config(cfg[part]) else ["_name"]
        paths += [f"{part}.{name}" for name in names if name not in _NO_SETTINGS]
    found: Settings = {}
    for path in paths:
        part, name = path.split(".")
        node = cfg[part]
        if name in node if OmegaConf.is_config(node) else hasattr(node, name):
            found[path] = _plain(getattr(node, name))
    return _BEFORE_THEIR_FLAGS | found if "criterion.advantage" in found else found


def settle(cfg: Any, saved: Settings | None) -> None:
    """Completes `cfg` under one of our criteria. `saved` are those of the run that it resumes."""
    if saved:
        _restore(cfg, saved)
    else:
        _drop_unasked_warmup(cfg)
        _decode_as_eval_bleu_does(cfg)
        _follow_given_flags(cfg)
    _choose_metric(cfg, saved)
    _drop_slow_bfloat16(cfg.common, saved)
    _refuse_overruled(cfg)
    if cfg.checkpoint.write_checkpoints_asynchronously:
        logger.info("writing checkpoints at once, since in the background fairseq skips some")
        cfg.checkpoint.write_checkpoints_asynchronously = False


def changed(cfg: Any, saved: Settings) -> Settings:
    """Those of a resumed run's settings that now have another value, with the earlier one."""
    now = read(cfg)
    return {path: x for path, x in saved.items() if path in _MAY_CHANGE and x != now.get(path, x)}


def has_other_measure(cfg: Any, earlier: Settings) -> bool:
    """Whether the best score that fairseq has saved means something else now. See `changed`."""
    subsets = (
        cfg.dataset.valid_subset,
        earlier.get("dataset.valid_subset", cfg.dataset.valid_subset),
    )
    firsts = {names.split(",")[0] for names in subsets}  # which alone chooses the best
    return len(firsts) > 1 or any(path in earlier for path in MEASURE)


def for_report(cfg: Any, own: Any, processes: int) -> dict[str, Any]:
    """The settings that `progress.json` shows. `own` is the criterion's config."""
    rates = list(cfg.optimization.lr)
    flags = OmegaConf.to_container(own, resolve=True, enum_to_str=True)
    return {
        "criterion": own._name,
        "start": getattr(cfg.model, "hf_model", None),
        "lr": rates[0] if len(rates) == 1 else rates,
        "lr_scheduler": cfg.lr_scheduler._name,
        "seed": cfg.common.seed,
        "batch_size": cfg.dataset.batch_size,
        "max_tokens": cfg.dataset.max_tokens,
        "update_freq": list(cfg.optimization.update_freq),
        "processes": processes,
        **{name: x for name, x in flags.items() if name not in ("_name", "given_flags")},
    }


def do_without_references(criterion: Any) -> None:
    """Turns off those of a criterion's defaults that read references."""
    cfg = _whole_config(criterion)
    for name, off in _NEEDS_REFERENCES.items():
        if (value := getattr(criterion, name)) in (off, None):
            continue
        if cfg is None or _is_given(cfg, f"criterion.{name}"):
            raise DorbError(
                f"the data has no references, which {flag_name(name)} {value} reads: "
                f"pass {flag_name(name)} {off}, and hold the model in place with --kl-weight"
            )
        logger.info("the data has no references, so %s is %s", flag_name(name), off)
        _assign(criterion, name, off)


def choose_mle_weight(criterion: Any, gameable: list[str]) -> None:
    """Cross-entropy guards a model against a reward that it could game, and slows the others."""
    if criterion.mle_weight is not None:
        return
    if gameable:
        logger.info("--mle-weight is %s, as a guard beside %s", _GUARD, " and ".join(gameable))
    _assign(criterion, "mle_weight", _GUARD if gameable else 0.0)


def _whole_config(criterion: Any) -> Any:
    """None where the criterion is built from its own flags alone."""
    root = criterion._get_root() if OmegaConf.is_config(criterion) else criterion
    return None if root is criterion else root


def _assign(criterion: Any, name: str, value: Any) -> None:
    setattr(criterion, name, value)
    if (cfg := _whole_config(criterion)) is not None:
        cfg.criterion[name] = value  # which is what checkpoints record


def _is_given(cfg: Any, path: str) -> bool:
    part, name = path.split(".")
    if (given := cfg.criterion.get("given_flags", None)) is not None:
        return name in given.split(",")
    # Hydra has merged the user's values with the defaults before it loads the plugin.
    if part in REGISTRIES:
        config = REGISTRIES[part]["dataclass_registry"][cfg[part]._name]
    else:
        config = FairseqConfig.__dataclass_fields__[part].type
    default = config()._get_default(name) if hasattr(config, "_get_default") else None
    return not str(default).startswith("${") and getattr(cfg[part], name) != default


def _restore(cfg: Any, saved: Settings) -> None:
    """The run goes on as it began, whatever the defaults are today."""
    scheduler = saved.get("lr_scheduler._name")
    config = REGISTRIES["lr_scheduler"]["dataclass_registry"].get(scheduler)
    is_left_out = "lr_scheduler" not in (cfg.criterion.given_flags or "lr_scheduler").split(",")
    if config and is_left_out and cfg.lr_scheduler._name != scheduler:
        logger.info("resuming with --lr-scheduler %s, as the run began", scheduler)
        with open_dict(cfg):
            del cfg["lr_scheduler"]  # and its type with it
            cfg.lr_scheduler = config(_name=scheduler)
    now = read(cfg)
    for path, before in sorted(saved.items(), key=lambda item: not item[0].endswith("._name")):
        if path in (METRIC, MAXIMIZE, *_PRECISIONS) or now.get(path, before) == before:
            continue
        part, name = path.split(".")
        flag = flag_name(part if name == "_name" else name)
        if name != "_name" and not _is_given(cfg, path):
            logger.info("resuming with %s %s, as the run began", flag, _shown(before))
            setattr(cfg[part], name, before)
        elif path not in _MAY_CHANGE and _meaning(now[path]) != _meaning(before):
            raise DorbError(
                f"cannot resume with {flag} {_shown(now[path])}: the run in "
                f"{cfg.checkpoint.save_dir} began with {_shown(before)}. "
                "To train with other settings, use a new --save-dir"
            )


def _plain(value: Any) -> Any:
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True)
    return value.name if isinstance(value, Enum) else value


def _shown(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _meaning(value: Any) -> list[str]:
    """A value without the parts that may change: folders of files, and a reward's hardware."""
    items = split_list(_RUNNING_OPTIONS.sub("", _shown(value)).strip("()[]"))
    return [re.sub(r"^[^:]*[/\\]", "", item) for item in items]


def _follow_given_flags(cfg: Any) -> None:
    """A default gives way to a flag of the user's that needs another value."""
    own = cfg.criterion
    needs_several = ESTIMATORS[str(own.advantage)].fewest_samples > 1
    for given, is_at_odds, name, value in (
        ("samples", own.samples == 1 and needs_several, "advantage", "greedy"),
        ("bandit_gamma", own.bandit_feedback == "agreement", "bandit_feedback", "level"),
        ("bleu_reference_scale", own.reward_level == "corpus", "reward_level", "sentence"),
        ("bleu_smoothing", own.reward_level == "corpus", "reward_level", "sentence"),
    ):
        is_wanted = is_at_odds and _is_given(cfg, f"criterion.{given}")
        if is_wanted and not _is_given(cfg, f"criterion.{name}"):
            logger.info(
                "with %s %s, %s is %s", flag_name(given), own[given], flag_name(name), value
            )
            own[name] = value


def _refuse_overruled(cfg: Any) -> None:
    """Only if the user gave the flag. A criterion's own default just goes unused."""
    own, is_corpus = cfg.criterion, cfg.criterion.reward_level == "corpus"
    if own.keep and cfg.dataset.disable_validation:
        raise DorbError("--keep judges models on validation data: leave out --disable-validation")
    for name, off, is_overruled, other in (
        ("average_weights", "none", cfg.dataset.disable_validation, "--disable-validation"),
        ("bleu_reference_scale", 1, is_corpus, "--reward-level corpus"),
        ("bleu_smoothing", "exp", is_corpus, "--reward-level corpus"),
    ):
        if is_overruled and own[name] != off and _is_given(cfg, f"criterion.{name}"):
            raise DorbError(f"{flag_name(name)} has no effect with {other}")


def _drop_unasked_warmup(cfg: Any) -> None:
    """`inverse_sqrt` warms up for 4,000 updates by default, longer than most RL runs last."""
    paths = ("lr_scheduler.warmup_updates", "lr_scheduler.warmup_init_lr")
    if cfg.lr_scheduler._name == "inverse_sqrt" and not any(_is_given(cfg, p) for p in paths):
        cfg.lr_scheduler.warmup_init_lr = cfg.optimization.lr[0]
        logger.info(
            "no warm-up was asked for, so inverse_sqrt starts at --lr, and decays from update %d",
            cfg.lr_scheduler.warmup_updates,
        )


def _drop_slow_bfloat16(common: Any, saved: Settings | None) -> None:
    """A run that resumes keeps its precision on any machine, since its optimizer's state has it."""
    if not common.bf16 or common.memory_efficient_bf16:
        return
    is_on_cpu = common.cpu or not (torch.cuda.is_available() or common.tpu)
    if saved and not any(map(saved.get, _PRECISIONS)):
        logger.info("resuming in float32, as the run began")
        common.bf16 = False
    elif not saved and is_on_cpu and not has_bfloat16_units():
        logger.info("training in float32: this CPU has no bfloat16 units, so --bf16 is slower")
        common.bf16 = False


def _decode_as_eval_bleu_does(cfg: Any) -> None:
    """A command that has --eval-bleu-args has said how its model is decoded."""
    for name, value in json.loads(getattr(cfg.task, "eval_bleu_args", None) or "{}").items():
        if name in _BEAM_FLAGS and not _is_given(cfg, f"criterion.{name}"):
            cfg.criterion[name] = value


def _choose_metric(cfg: Any, saved: Settings | None) -> None:
    flags = cfg.checkpoint
    metric, maximize = flags.best_checkpoint_metric, flags.maximize_best_checkpoint_metric
    if not _is_given(cfg, METRIC):
        metric, maximize = BY_REWARDS, True
        # Version 0.1, which had no --beam, saved `loss` whether or not the user had named it.
        if saved and (saved[METRIC] != "loss" or "criterion.beam" in saved):
            metric, maximize = saved[METRIC], saved[MAXIMIZE]
    # Nobody wants the lowest of these.
    maximize |= metric in (BY_REWARDS, "mean", "bleu", "accuracy") or metric.startswith("reward_")
    with suppress(DorbError):  # loading a malformed reward will say what is wrong with it
        own = cfg.criterion
        specs = split_list(",".join(filter(None, [own.rewards, own.bandit_metrics, own.keep])))
        maximize |= any(parse_spec(spec).logged_name == metric for spec in specs)
    flags.best_checkpoint_metric, flags.maximize_best_checkpoint_metric = metric, maximize
    if cfg.lr_scheduler._name == "reduce_lr_on_plateau":
        cfg.lr_scheduler.maximize_best_checkpoint_metric = maximize
