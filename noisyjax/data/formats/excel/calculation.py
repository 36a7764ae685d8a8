"""A workbook's settings for calculating its formulas, which must follow when cells change."""

import re
import zipfile

from noisyjax.data.formats.excel.sheet_xml import element, with_edits
from noisyjax.data.formats.text_files import Edit

_SETTINGS = element("calcPr")
_FORMULA = re.compile(rb"<(?:[\w.-]+:)?f[\s/>]")  # The start of <f>, or of <x:f>.
_ON_LOAD = re.compile(r"""\sfullCalcOnLoad\s*=\s*["'][^"']*["']""")
# The schema has the settings follow these elements.
_BEFORE_SETTINGS = element("(?:sheets|functionGroups|externalReferences|definedNames)")
_CHAIN = "calcChain.xml"  # Excel's order of calculation, which it rebuilds if there is none.
_LISTS_OF_MEMBERS = ("[Content_Types].xml", "workbook.xml.rels")
_LISTED_MEMBER = element("(?:Override|Relationship)")


def has_formulas(archive: zipfile.ZipFile) -> bool:
    """Returns whether any of the workbook's sheets has a formula."""
    sheets = [name for name in archive.namelist() if "sheet" in name and name.endswith(".xml")]
    return any(_FORMULA.search(archive.read(name)) for name in sheets)


def with_recalculation(xml: str) -> str:
    """Returns the workbook's XML, asking a spreadsheet to compute every formula as it opens."""
    settings = _SETTINGS.search(xml)
    if settings:
        other_attributes = _ON_LOAD.sub("", settings["attributes"]).rstrip()
        attributes = f'{other_attributes} fullCalcOnLoad="1"'
        edit = Edit(settings.start("attributes"), settings.end("attributes"), attributes)
    else:  # The settings are added, after the last element that must come before them.
        last = list(_BEFORE_SETTINGS.finditer(xml))[-1]
        edit = Edit(last.end(), last.end(), f'<{last["prefix"]}calcPr fullCalcOnLoad="1"/>')
    return with_edits(xml, [edit])


def chain_removal(archive: zipfile.ZipFile) -> dict[str, str | None]:
    """Returns the new text of each ZIP member that removing the chain changes, or None to drop it.

    The chain is Excel's list of the cells to calculate. It must go when a cell loses its formula,
    because Excel takes a workbook for damaged if the chain names a cell that has none.
    """

    def unless_chain(entry: re.Match[str]) -> str:
        return "" if _CHAIN in entry[0] else entry[0]

    changes: dict[str, str | None] = {}
    for name in archive.namelist():
        if name.endswith(_CHAIN):
            changes[name] = None
        elif name.endswith(_LISTS_OF_MEMBERS):
            changes[name] = _LISTED_MEMBER.sub(unless_chain, archive.read(name).decode())
    return changes
