"""Time the reader of each vendor's layout on a small and a large simulated file.

A time covers detection, parsing, indexing and writing to scratch. The small file is one plate
of 96 wells or 96 readings, and its time is that of each further file among 100. Exits with an error
if a text reader has under half the bytes per CPU second of the first reader of its group.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from allelo.ingest.discovery import discover_inputs
from allelo.ingest.plates.merging import PlateFileMerger
from allelo.ingest.tables.external_sort import ExternalSorter
from benchmarks.common import measure_cpu_seconds, print_header, print_row

N_WELLS, N_SMALL_FILES, N_LARGE_ASSAYS, N_REPEATS = 96, 100, 4000, 3
MIN_RELATIVE_SPEED = 0.5
rng = np.random.default_rng(0)


def draw_wells(n_assays: int) -> pl.DataFrame:
    assay, index = np.indices((n_assays, N_WELLS)).reshape(2, -1)
    genotype = rng.integers(3, size=len(index))
    x, y, rox = rng.normal([5000 - 2200 * genotype, 600 + 2200 * genotype, 3000 + 0 * index], 90)
    row, column = pl.Series(list("ABCDEFGH"))[index // 12], index % 12 + 1
    return pl.DataFrame({"row": row, "column": column, "x": x, "y": y, "rox": rox}).with_columns(
        number=pl.int_range(1, pl.len() + 1),
        index=pl.Series(index + 1),
        marker=pl.format("assay{}", pl.Series(assay)),
        sample=pl.format("plant{}", pl.Series(index)),
        well=pl.format("{}{}", "row", "column"),
        call=pl.Series(["A:A", "A:G", "G:G"])[genotype],
    )


def format_table(columns: str, wells: pl.DataFrame) -> str:
    """``columns`` lists HEADING=SOURCE; a source that ``wells`` lacks is a constant."""
    headings, sources = zip(*(column.split("=") for column in columns.split(",")), strict=True)
    cells = (pl.col(name) if name in wells.columns else pl.lit(name) for name in sources)
    table = wells.select(cell.alias(str(index)) for index, cell in enumerate(cells))
    rows = table.write_csv(separator="\t", float_precision=3, include_header=False)
    return "\t".join(headings) + "\n" + rows


def format_row_names(wells: pl.DataFrame) -> str:
    return format_table("=number,sample=sample,marker=marker,x=x,y=y", wells).removeprefix("\t")


def format_wide_table(heading: str, wells: pl.DataFrame) -> str:
    columns = [f"{sample}.{axis}" for sample in wells["sample"][:N_WELLS] for axis in "XY"]
    table = pl.DataFrame(
        wells["x", "y"].to_numpy().reshape(-1, len(columns)), columns, orient="row"
    )
    names = wells["marker"].gather_every(N_WELLS).alias(heading)
    return table.insert_column(0, names).write_csv(separator="\t", float_precision=3)


def format_end_points(wells: pl.DataFrame) -> str:
    """Each assay has wells of its own, since the format has one plate to a file."""
    wells = wells.with_columns(well=pl.format("W{}", "number"))
    dyes = pl.concat(
        [wells.with_columns(dye=pl.lit("FAM")), wells.with_columns(dye=pl.lit("HEX"), x="y")]
    )
    columns = "Well=well,Fluor=dye,Target=marker,Content=Unkn,Sample=sample,End RFU=x"
    return format_table(f"{columns},Sample Type=Unknown,CallType=Unassigned,Is Control=False", dyes)


def format_rdml(wells: pl.DataFrame) -> str:
    """Write 40 cycles for at most 3,072 wells."""
    targets = "".join(f'<target id="{dye}"><dyeId id="{dye}"/></target>' for dye in ("FAM", "HEX"))
    curve = "".join(f"<adp><cyc>{n}</cyc><fluor>{n**2.1:.2f}</fluor></adp>" for n in range(1, 41))
    data = "".join(f'<data><tar id="{dye}"/>{curve}</data>' for dye in ("FAM", "HEX"))
    reactions = wells["number", "sample"].head(3072).iter_rows()
    body = "".join(f'<react id="{n}"><sample id="{name}"/>{data}</react>' for n, name in reactions)
    return f'<rdml>{targets}<experiment><run id="run">{body}</run></experiment></rdml>'


class Layout(NamedTuple):
    name: str
    format_file: Callable[[pl.DataFrame], str]


def describe_layout(name: str, columns: str, preamble: str = "") -> Layout:
    return Layout(name, lambda wells: preamble + format_table(columns, wells))


GROUPS = [
    [
        describe_layout("long table", "sample=sample,marker=marker,x=x,y=y"),
        Layout("R's row names", format_row_names),
        describe_layout(
            "fitTetra", "MarkerName=marker,SampleName=sample,X_Raw=x,Y_Raw=y,Theta=0.512,R=1.024"
        ),
        describe_layout(
            "renamed Final Report", "snp=marker,sample=sample,X=x,Y=y", "GSGT Version\t2\n[Data]\n"
        ),
    ],
    [
        Layout("Full Data Table", partial(format_wide_table, "Name")),
        Layout("GEO", partial(format_wide_table, "ID_REF")),
    ],
    [
        describe_layout(
            "LGC",
            "DaughterPlate=d1,MasterPlate=p1,MasterWell=well,Call=call,X=x,Y=y,SNPID=marker,SubjectID=sample",
        ),
        describe_layout(
            "SDS",
            "Well=index,Sample Name=sample,Marker Name=marker,Allele X Rn=x,Allele Y Rn=y,"
            "Call=Both,Quality Value=99.12,Call Type=Automatic,Task=Unknown",
        ),
        describe_layout(
            "CFX allelic discrimination",
            "Well=well,Sample=sample,Call=Allele 1,Type=Auto,RFU1=x,RFU2=y",
        ),
        Layout("CFX end point", format_end_points),
        describe_layout(
            "TaqMan Genotyper",
            "Assay Name=marker,Assay ID=marker,Sample ID=sample,Call=call,VIC(Rn)=x,FAM(Rn)=y,"
            "ROX=rox,Task=Unknown,Well=well,Experiment Name=run.eds,Chromosome #=3,Position=1017",
        ),
        describe_layout(
            "BMG", "Content=sample,Well Col=column,Well Row=row,Raw Data=x,Raw Data=y,Raw Data=rox"
        ),
        describe_layout(
            "Breedbase", "MarkerName=marker,SampleName=sample,SNPcall=call,Xvalue=x,Yvalue=y"
        ),
        describe_layout("table of wells", "marker=marker,plate=p1,well=well,x=x,y=y"),
    ],
    [Layout("RDML", format_rdml)],
]


def read_files(paths: list[Path]) -> None:
    items = discover_inputs(paths).intensities
    with tempfile.TemporaryDirectory() as directory:
        sorter = ExternalSorter(Path(directory))
        if items[0].intensities.has_wells:
            sorter.append_long_table(PlateFileMerger([]).merge_files(items))
        else:
            for item in items:
                sorter.append_table(item.intensities)
        sorter.index_pending()


def time_files(paths: list[Path]) -> float:
    return min(measure_cpu_seconds(partial(read_files, paths)) for _ in range(N_REPEATS))


def main() -> None:
    print_header("layout", "small file, CPU ms", "large file, MB", "MB per CPU s", "relative speed")
    small, large, relative_speeds = draw_wells(1), draw_wells(N_LARGE_ASSAYS), []
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"run{index}.txt") for index in range(N_SMALL_FILES + 1)]
        for group in GROUPS:
            speeds = []
            for name, format_file in group:
                text = format_file(small)
                for path in paths:
                    path.write_text(text)
                milliseconds = 1000 * (time_files(paths) - time_files(paths[:1])) / N_SMALL_FILES
                megabytes = paths[0].write_text(format_file(large)) / 1e6
                speeds.append(megabytes / time_files(paths[:1]))
                relative_speeds.append(speeds[-1] / speeds[0])
                figures = f"{milliseconds:.1f}", f"{megabytes:.0f}", f"{speeds[-1]:.0f}"
                print_row(name, *figures, f"{relative_speeds[-1]:.0%}")
    if min(relative_speeds) < MIN_RELATIVE_SPEED:
        sys.exit(f"A reader is below {MIN_RELATIVE_SPEED:.0%} of the speed of its group's first")


if __name__ == "__main__":
    main()
