"""Gives fairseq's `speech_to_text` task the flag that it demands for targets with language tags."""

import logging
from typing import Any

from fairseq.tasks.speech_to_text import SpeechToTextTask

from dorb_fairseq.patching import Method, around

logger = logging.getLogger(__name__)


@around(SpeechToTextTask, "build_criterion")
def _build_criterion(original: Method, task: Any, cfg: Any) -> Any:
    if task.data_cfg.prepend_tgt_lang_tag and getattr(cfg, "ignore_prefix_size", None) == 0:
        logger.info("targets open with a language tag, so --ignore-prefix-size is 1")
        cfg.ignore_prefix_size = 1
    return original(task, cfg)
