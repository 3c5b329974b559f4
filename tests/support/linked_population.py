"""Simulate a population whose markers are linked along one chromosome."""

from dataclasses import replace

import numpy as np
import polars as pl

from allelo.simulate.mating_designs import apply_mating_design
from allelo.simulate.population import draw_population


def draw_linked_population(rng, n_markers, n_samples):
    """Return the population, and its markers' positions, which are 100 kb apart."""
    population = draw_population(
        rng, n_markers, n_samples, plate_size=96, has_sex_chromosomes=False
    )
    positions = 1 + 100_000 * np.arange(n_markers)
    markers = population.markers.with_columns(chromosome=pl.lit("1"), position=positions)
    population = apply_mating_design(rng, replace(population, markers=markers), "linked-population")
    return population, positions
