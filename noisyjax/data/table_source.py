"""A data frame, or a file that holds a table, as a `Dataset`. Its rows may stand for images."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from noisyjax.data.annotated import with_image_files, with_voters
from noisyjax.data.dataset import Dataset, with_row_names, with_source, with_task
from noisyjax.data.formats.excel.workbook import NOTES
from noisyjax.data.formats.frames import (
    read_table,
    reader_of,
    tidy,
    without_errors,
    without_formula_escapes,
)
from noisyjax.data.formats.label_studio.export import Export
from noisyjax.data.formats.parquet.hugging_face import ClassNames, with_class_names
from noisyjax.data.formats.parquet.parts import parts_of, read_parquet, stored_class_names
from noisyjax.data.images.image_tables import (
    as_image_set,
    as_paths,
    locate,
    path_column,
    stored_images,
)
from noisyjax.data.names import LABEL_NAMES, find
from noisyjax.data.provenance import FrameTable, SourceFile, Table
from noisyjax.data.tables.table import NamedColumns, from_table
from noisyjax.errors import InputError, listing
from noisyjax.tasks import DEFAULT_TASK
from noisyjax.tasks.cells import is_list


@dataclasses.dataclass(frozen=True)
class FileTable:
    """A `Table` that stays in its file, and is read again whenever its cells are needed.

    As text, a table's cells can take many times the memory of its features. Training needs none of
    them, so a data set does not hold them.

    Attributes:
        path: The file, as the user named it.
        absolute_path: The same file, even if the working folder changes.
        sheet: Of a workbook.
        encoding: Of a text file, if the user named one.
        expected: Names of which the header has one.
        label_columns: The columns that may hold labels.
        modified: The time of last change of each of its files, as noted before the first read.
    """

    path: Path
    absolute_path: Path
    sheet: str | None
    encoding: str | None
    expected: Sequence[str]
    label_columns: Sequence[str]
    modified: dict[Path, int]

    @classmethod
    def of(
        cls, path: Path, sheet: str | None, encoding: str | None, named: NamedColumns
    ) -> "FileTable":
        """Notes the file's present state. It reads nothing."""
        return cls(
            path=path,
            absolute_path=path.absolute(),
            sheet=sheet,
            encoding=encoding,
            expected=expected_header(named),
            label_columns=_label_columns(named),
            modified=_modification_times(path.absolute()),
        )

    def read(self) -> pd.DataFrame:
        """Reads the cells. Refuses a file that has changed since it was first read."""
        if _modification_times(self.absolute_path) != self.modified:
            raise InputError(f"{self.path} has changed since it was read. Repeat the job.")
        # Messages keep the user's own name for the file, as long as that still finds it.
        path = self.path if self.path.absolute() == self.absolute_path else self.absolute_path
        frame = without_formula_escapes(read_table(path, self.expected, self.sheet, self.encoding))
        frame = without_errors(frame, self.label_columns)  # A label such as #N/A becomes missing.
        if reader_of(path) is read_parquet:
            return with_class_names(frame, self.class_names(), self.label_columns)
        return frame

    def class_names(self) -> ClassNames:
        """Returns the names that the file declares for the class numbers in its columns."""
        if reader_of(self.absolute_path) is read_parquet:
            return stored_class_names(self.absolute_path)
        return {}


def _modification_times(path: Path) -> dict[Path, int]:
    return {part: part.stat().st_mtime_ns for part in parts_of(path) if part.exists()}


def expected_header(named: NamedColumns) -> list[str]:
    """Returns the names by which a reader finds a table's header, which must have one of them."""
    names = [name for name in (named.label, named.clean, *named.annotators) if name]
    if named.label and "," in named.label:  # It may name several columns.
        names += named.label.split(",")
    if names:
        return names
    if named.has_votes:  # The table then needs no labels, and the votes find its rows by id.
        return ["id"]
    return list(LABEL_NAMES)


def _label_columns(named: NamedColumns) -> list[str]:
    """Returns the names of the columns that may hold labels, true labels or votes."""
    names = [named.label] if named.label else list(LABEL_NAMES)
    if named.clean:
        names.append(named.clean)
    return [*names, *named.annotators]


def from_frame(name: str, frame: pd.DataFrame, named: NamedColumns) -> Dataset:
    """Makes a data set of the user's data frame, which is left as it is."""
    label_columns = _label_columns(named)
    # The index and nested cells become columns, but a list of labels must stay in one cell.
    columns_kept_whole = [*label_columns, *LABEL_NAMES]
    cells = tidy(name, frame.copy(deep=False), columns_kept_whole)
    cells = without_errors(cells, label_columns)  # A label such as #N/A becomes missing.
    table = FrameTable(cells)
    data = _from_cells(name, table, table.read(), named, base=Path(), class_names={})
    return with_row_names(data, frame_index=frame.index)


def from_table_file(
    name: str,
    path: Path,
    named: NamedColumns,
    sheet: str | None,
    encoding: str | None,
    export: Export | None,
) -> Dataset:
    """Makes a data set of a file. `export` is that file's content, if it is from Label Studio."""
    table = FileTable.of(path, sheet, encoding, named)
    frame = table.read()
    notes = frame.attrs.pop(NOTES, [])
    if export is not None:
        named = with_voters(name, frame, named)  # The annotators' columns, if any, count as votes.
    if export is not None and not named.text:
        # The images that the question asks about become a column `path`. `unread` names the other
        # columns of images, such as avatars.
        frame, unread = with_image_files(path, frame, export.question.subject, named.ignored)
        if unread:
            named = named._replace(ignored=[*named.ignored, *unread])
            notes.append(f"The images in {listing(unread)} are not read, and are no feature.")

    data = _from_cells(name, table, frame, named, base=path.parent, class_names=table.class_names())
    del frame
    pa.default_memory_pool().release_unused()  # Arrow would keep the memory of the cells.
    file = SourceFile(path=path.absolute(), sheet=sheet, encoding=encoding)
    return with_source(data, file=file, notes=[*notes, *data.source.notes])


def _from_cells(
    name: str,
    table: Table,
    frame: pd.DataFrame,
    named: NamedColumns,
    *,
    base: Path,
    class_names: ClassNames,
) -> Dataset:
    """Makes a data set of features, or of images that a column holds or names.

    Args:
        name: What messages call the table.
        table: Gives the cells again.
        frame: The cells.
        named: What the user has said of the columns.
        base: The folder to which the paths of images are relative.
        class_names: Those that the file declares for the class numbers in its columns.
    """
    photos = None
    if not named.text:  # Text that the user has named goes before any images in the cells.
        frame, photos = stored_images(name, frame, base, named.ignored)
    if photos is not None:
        frame = with_class_names(frame, class_names, columns=list(class_names))
        class_names = {}  # Images have their classes sorted by name, as a folder of them has.

    # A column for which the file declares classes holds classes, unless its cells are lists.
    label = find(name, frame.columns, named.label if named.label else "label")
    if named.task is None and label in class_names:
        holds_lists = frame[label].map(is_list).any()
        if not holds_lists:
            named = named._replace(task=DEFAULT_TASK)

    # Images may also be files, which a column names.
    column_of_paths = path_column(name, frame)
    if photos is None and column_of_paths:
        is_ignored = bool(find(name, named.ignored, column_of_paths))
        if not is_ignored:
            frame = locate(name, frame, column_of_paths, base)  # The paths become absolute.
            photos = as_paths(frame[column_of_paths])

    if photos is None:
        data = with_source(from_table(name, frame, named), table=table)
    else:  # The cells stay in memory: they now differ from the file's, and take little room.
        data = from_table(name, frame, named, features=False)
        data = with_source(data, table=FrameTable(frame))
        data = as_image_set(data, frame, photos)

    label_column = data.source.labels.column
    if label_column is None or label_column not in class_names:
        return data
    # Named classes or tags keep the order of their numbers, which a user's own model has too.
    declared_order = list(class_names[label_column])
    return with_task(data, data.task.with_outputs_in_order(declared_order))
