"""Decide each sample's ploidy from the sheet, the options and the model, and with it the method."""

from dataclasses import replace

import numpy as np

from allelo.core.errors import AlleloError, InputError
from allelo.core.method_specs import DEFAULT_METHOD, DOSAGE_METHOD
from allelo.store.arrays import ArrayStore
from allelo.store.cohort import Cohort
from allelo.store.text_codec import to_text_series


def assign_ploidy(store: ArrayStore, model: object) -> None:
    """If any sample is polyploid, store ``sample_ploidy`` and select the dosage method.

    The sheet's ``ploidy`` overrides ``--ploidy``, which overrides that of the opened ``model``.
    """
    options, model_ploidy = store.metadata.options, 2
    if isinstance(model, Cohort) and model.metadata.options.method == DOSAGE_METHOD:
        model_ploidy = model.arrays.get_shape("dosage_fraction")[1] - 1
    ploidy = np.full(store.get_shape("sample_id"), options.ploidy or model_ploidy, np.int8)
    if "ploidy" in (details := store.read("detail_id").tolist()):
        stated = to_text_series(store.read("sample_detail")[:, details.index("ploidy")])
        ploidy = stated.cast(int).fill_null(int(ploidy[0])).to_numpy()
    if ploidy.max() <= 2:
        if options.method == DOSAGE_METHOD:
            raise AlleloError(
                f"Method {DOSAGE_METHOD} and its models call polyploids, and every sample is "
                "diploid. Give --ploidy, or use another method or model."
            )
        return
    if model is not None and model_ploidy == 2:
        cause = f"its clusters are diploid, and the samples have a ploidy of {ploidy.max()}"
        raise InputError(options.model, cause, "Give a polyploid result, or omit --model")
    if options.method not in (DEFAULT_METHOD, DOSAGE_METHOD):
        raise AlleloError(
            f"Method {options.method} calls only diploids, and the samples have a ploidy of "
            f"{ploidy.max()}. Omit --method."
        )
    if options.validator:
        raise AlleloError("A validator grades only the plots of diploids. Omit --validator.")
    store.write_array("sample_ploidy", ploidy)
    store.update_metadata(options=replace(options, method=DOSAGE_METHOD))
