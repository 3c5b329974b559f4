"""Train a validator on a laboratory's own reviews."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from allelo.analysis.plot_features import read_training_examples
from allelo.core.atomic_files import replace_files
from allelo.core.choices import SPLITS, TRAINERS
from allelo.core.errors import AlleloError, InputError, check_choice
from allelo.core.formatting import format_count, truncate_list
from allelo.core.paths import PathInput, to_name_list, to_path_list
from allelo.core.progress import Progress
from allelo.validator.features import list_feature_names
from allelo.validator.network import (
    PASS_THRESHOLD,
    is_validator_file,
    read_validator,
    serialise_validator,
)
from allelo.validator.training import (
    GradeConfusionMatrix,
    TrainingConfig,
    assign_folds,
    cross_validate_grades,
    predict_getgenos_passes,
)


@dataclass(frozen=True)
class TrainedValidator:
    """A validator file, and how well it reproduces the reviewed grades.

    Attributes
    ----------
    path
        The file that was written.
    split
        The unit that cross-validation held out: ``marker`` or ``plate``.
    agreement
        The confusion matrix against the reviewed grades of ``trained`` (cross-validated),
        ``shipped`` (the default validator) and ``getgenos`` (GetGenos's suggestions).
    """

    path: Path
    split: str
    agreement: dict[str, GradeConfusionMatrix]


def train_validator(
    results: PathInput | Sequence[PathInput],
    output: PathInput,
    *,
    markers: str | Sequence[str] = (),
    split: str | None = None,
    trainer: str = TRAINERS[0],
    paper_scores: bool = False,
    seed: int = 0,
    force: bool = False,
    progress: Progress | None = None,
) -> TrainedValidator:
    """Train on reviewed results, and write a file for the ``validator`` option of ``call``.

    Parameters
    ----------
    results
        Result directories with reviewed plots.
    output
        The JSON file to write.
    markers
        Train only on these assays.
    split
        Hold out each ``marker`` or each ``plate`` whole. The default is ``marker``, unless only
        one was reviewed.
    trainer
        ``gradient`` fine-tunes the default validator. ``genetic``, the paper's algorithm, starts
        from random weights.
    paper_scores
        Use only the paper's 64 features, and start from random weights.
    seed
        The random seed of the training.
    force
        Replace an existing validator at ``output``.
    progress
        Receives progress reports.
    """
    check_choice("trainer", trainer, TRAINERS)
    path = Path(output)
    _check_output_path(path, force=force)
    plots = _read_examples(to_path_list(results), to_name_list(markers))
    split = split or ("plate" if plots["marker"].n_unique() == 1 else "marker")
    check_choice("split", split, SPLITS)
    _check_group_counts(plots, split)

    features = {name: plots[name].to_numpy() for name in list_feature_names()}
    is_pass, is_genetic = plots["is_pass"].to_numpy(), trainer == "genetic"
    default_validator = read_validator()
    initial_validator = None if is_genetic or paper_scores else default_validator
    config = TrainingConfig(is_genetic, paper_scores, initial_validator, seed)
    folds = assign_folds(plots[split], is_pass)
    with (progress or Progress()).stage("Training", int(folds.max()) + 2) as advance:
        predictions = {
            "trained": cross_validate_grades(config, features, is_pass, folds, advance),
            "shipped": default_validator.predict_pass_probability(features) > PASS_THRESHOLD,
            "getgenos": predict_getgenos_passes(features),
        }
        validator = config.fit_validator(features, is_pass.astype(float))
        advance(1)
    origin = f"{trainer} training on {format_count(len(plots), 'reviewed plot')}"
    with replace_files([path]) as (file,):
        file.write(serialise_validator(replace(validator, origin=origin)))
    agreement = {
        name: GradeConfusionMatrix.from_grades(predicted, is_pass)
        for name, predicted in predictions.items()
    }
    return TrainedValidator(path, split, agreement)


def _check_output_path(path: Path, *, force: bool) -> None:
    if not path.parent.is_dir():
        raise InputError(path, "its directory does not exist", "Create it, or choose another path")
    if path.exists() and not is_validator_file(path):
        raise InputError(path, "this exists and is not a validator", "Choose another path")
    if path.exists() and not force:
        raise InputError(path, "this validator already exists", "Replace it with --force")


def _read_examples(results: Sequence[Path], markers: Sequence[str]) -> pl.DataFrame:
    """Return the reviewed plots that have calls; a plot without any fails by rule."""
    tables = map(read_training_examples, dict.fromkeys(results))
    if not (reviewed := [table for table in tables if table is not None]):
        cause = "no plot has been reviewed"
        raise InputError(truncate_list(results), cause, "Grade some with allelo review")
    plots = pl.concat(reviewed).filter(pl.col("call_rate").fill_nan(0) > 0)
    if missing := [name for name in markers if name not in plots["marker"]]:
        raise AlleloError(f"No plot of {truncate_list(missing)} has been reviewed. Check the name.")
    return plots.filter(pl.col("marker").is_in(markers)) if markers else plots


def _check_group_counts(plots: pl.DataFrame, split: str) -> None:
    n_passed, n_failed = (plots.filter(is_pass=grade)[split].n_unique() for grade in (True, False))
    if min(n_passed, n_failed) < 2:
        raise AlleloError(
            f"The reviews passed plots of {format_count(n_passed, split)} and failed plots of "
            f"{n_failed}. Training needs at least 2 of each, so review more plots."
        )
