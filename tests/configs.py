"""fairseq's config from its parsed flags, made faster than fairseq makes it.

`convert_namespace_to_omegaconf` has Hydra load its schemas and parse 300 overrides anew at each
call, which is most of a toy run. `convert` keeps both, and test_configs.py shows the two equal.
"""

import functools
from argparse import Namespace

from fairseq.dataclass import utils
from fairseq.dataclass.configs import FairseqConfig
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_REGISTRY
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

_parse = functools.cache(OverridesParser.create().parse_override)


def convert(args):
    overrides, absent = utils.override_module_args(args)
    values = [_parse(x) for x in overrides if "." in _parse(x).key_or_group]
    choices = [x for x in overrides if "." not in _parse(x).key_or_group]
    typed = _schema(tuple(choices), tuple(absent))
    for override in values:  # one for every field, so nothing is left of the last command
        OmegaConf.update(typed, override.key_or_group, override.value(), merge=True)
    cfg = OmegaConf.create(OmegaConf.to_container(typed, resolve=True, enum_to_str=True))

    # A part that has no dataclass gets all the flags.
    classes = {"task": TASK_REGISTRY, "model": ARCH_MODEL_REGISTRY}
    classes |= {x: REGISTRIES[x]["registry"] for x in ("optimizer", "lr_scheduler", "criterion")}
    for part, by_name in classes.items():
        name = getattr(args, "arch" if part == "model" else part, None)
        if name and cfg[part] is None:
            flags = Namespace(**vars(args) | {"_name": name})
            utils._set_legacy_defaults(flags, by_name[name])
            with utils.omegaconf_no_object_check():
                cfg[part] = flags
    OmegaConf.set_struct(cfg, True)
    return cfg


@functools.cache
def _schema(choices, absent):
    """The typed fields of a config with such choices as `criterion=scst`."""
    typed = OmegaConf.structured(FairseqConfig)
    for part, name in (choice.split("=") for choice in choices):
        typed[part] = ConfigStore.instance().load(f"{part}/{name}.yaml").node
    for part in absent:
        typed[part] = None
    return typed
