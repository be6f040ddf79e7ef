"""The arguments of `preprocess` that describe steps to rebuild, and their validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlpalg.data.options import TableOptions
from mlpalg.errors import MlpalgError
from mlpalg.model.encodings import Category
from mlpalg.preprocessing.fitting import Codes, Imputation, Scaling, is_statistic


@dataclass(frozen=True)
class FitOptions:
    """See `preprocess`. `ordinal` maps to None for sorted order."""

    scale: Scaling | None
    scale_only: Sequence[str]
    one_hot: Sequence[str]
    drop_first: bool
    one_hot_first: bool
    ordinal: Mapping[str, Codes | None]
    impute: Imputation | None
    fill: Mapping[str, Category]
    zero_is_missing: Sequence[str]
    target_scale: Scaling | None
    test_size: float | None
    random_state: int | None
    stratify: bool


def check_options(options: FitOptions, table_options: TableOptions, has_table: bool) -> None:
    for name, scaling in ("scale", options.scale), ("target_scale", options.target_scale):
        if scaling not in (None, "standard", "min-max"):
            raise MlpalgError(f"`{name}=` must be standard or min-max, not {scaling!r}")
    if isinstance(options.impute, str) and not is_statistic(options.impute):
        raise MlpalgError(f"`impute=` must be mean, median, mode or a number, not {options.impute!r}")
    if options.scale_only and not options.scale:
        raise MlpalgError("`scale_only=` has no effect without `scale=`")
    for name in options.zero_is_missing:
        value = options.fill.get(name, options.impute)
        if value is None or (isinstance(value, str) and not is_statistic(value)):
            raise MlpalgError(f"`zero_is_missing=` needs a number or statistic for {name}, from `impute=` or `fill=`")
    _check_split(options)
    if not has_table:
        _check_without_table(options, table_options)


def _check_split(options: FitOptions) -> None:
    if options.test_size is None and options.random_state is None and not options.stratify:
        return
    if options.test_size is None or options.random_state is None:
        raise MlpalgError("a split needs both `test_size=` and `random_state=`")
    if not 0 < options.test_size < 1:
        raise MlpalgError(f"`test_size=` must be between 0 and 1, not {options.test_size}")
    if not 0 <= options.random_state < 2**32:
        raise MlpalgError(f"`random_state=` must be from 0 to {2**32 - 1}, not {options.random_state}")
    if not options.scale and not options.target_scale:
        raise MlpalgError("`test_size=` has no effect without `scale=` or `target_scale=`")


def _check_without_table(options: FitOptions, table_options: TableOptions) -> None:
    needs_table = {
        "scale": options.scale,
        "impute": options.impute is not None,
        "fill": any(map(is_statistic, options.fill.values())),
        "target_scale": options.target_scale,
        "one_hot_first": options.one_hot_first,
        "ignore": table_options.ignore,
        "label_file": table_options.label_file,
    }
    if names := [name for name, is_given in needs_table.items() if is_given]:
        raise MlpalgError(f"`{names[0]}=` needs the training table as `fit=`")
    if unordered := [name for name, codes in options.ordinal.items() if not codes]:
        raise MlpalgError(f'`ordinal=` needs `fit=`, or the categories in order, as in `ordinal="{unordered[0]}=A,B"`')
    if options.drop_first and not options.one_hot:
        raise MlpalgError("`drop_first=True` has no effect without `one_hot=` or `fit=`")
