"""Text tables whose header is underlined with dashes, such as VizieR's and SIMBAD's, which astropy does not read."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from acid.io.formats import cells, delimited, layout, splitting
from acid.io.formats.astronomical import described
from acid.io.formats.layout import Layout
from acid.io.formats.request import Request
from acid.io.formats.rows import Rows

RULE = r"-+(?:(?P<gap>[\t;|, ]) *-+)*"
_QUOTED_RULE = re.compile(r'(?m)^"-+"(?:(?P<gap>[\t;|,])(?:"-*")?)*$')
SIMBAD = re.compile(r"\A(?:\s*\"?C\.D\.S\.\s+-\s+SIMBAD|(?:.*+\n)*? *# *[|\t;].*\bidentifier *[|\t;] *typ\b.*\n-)")

# Names, perhaps units, and the dashes.
HEADING = re.compile(rf"(?m)^(?=.*\S)(?P<names>.*+)\n(?:(?P<units>.*+)\n)??(?P<rule>{RULE})[\t;|, ]*(?:\n|\Z)")


def read_simbad(text: str, request: Request) -> Rows:
    text, is_quoted = as_downloaded(text)
    header = re.search(r"(?im)^.*\bidentifier\b.*\n-+[\t;|,]", text)
    if not (header and (heading := HEADING.match(text, header.start()))):
        raise ValueError("it holds no list of objects")
    end = re.compile(r"\n[\t;|,]*=====").search(text, heading.end() - 1)
    rows = rows_under(text, heading, end.start() if end else len(text), request, is_quoted)
    nulls = pa.array(["~", "No Coord."])
    columns = [pc.if_else(pc.is_in(values, nulls), None, values) for values in rows.table.columns]
    return cells.typed(replace(rows, table=pa.table(columns, schema=rows.table.schema)), request)


def as_downloaded(text: str) -> tuple[str, bool]:
    """Return the text with only the quotes that it needs, and whether it was saved with every cell in quotes."""

    def bare(cell: re.Match[str]) -> str:
        return f'"{cell[1].rstrip(" ")}"' if re.search(f'["{gap}\n]', cell[1]) else cell[1]

    if not (rule := _QUOTED_RULE.search(text) if '"-' in text else None):
        return text, False
    gap = re.escape(separator := rule["gap"] or "\t")
    text = re.sub(r'(?m)^"#.*', lambda line: "\t".join(layout.names_in(line[0], separator)).rstrip(), text)
    return re.sub(rf'(?<![^{gap}\n])" *+((?:[^"]|"")*+)"(?![^{gap}\n])', bare, text), True


def is_underlined(head: str) -> bool:
    """Whether dashes mark out columns that spaces alone would not separate, for a cell is blank or has two words."""
    heading = HEADING.match(head.lstrip("\n"))
    if not heading or heading["gap"] != " ":
        return False
    rows = list(filter(str.strip, heading.string[heading.end() :].split("\n")[:-1]))
    spans = spans_of(heading["rule"])
    is_aligned = all(not row[stop : stop + 1].strip() for row in [heading["names"], *rows] for _, stop in spans[:-1])
    return is_aligned and any(len(layout.names_in(row, " ")) != len(spans) for row in [heading["names"], *rows])


def read_underlined(text: str, request: Request) -> Rows:
    heading = HEADING.search(text)
    assert heading
    rows, units = rows_under(text, heading, len(text), request), cut(heading, "units")
    by_name = dict(zip(cut(heading, "names"), units, strict=True))
    schema = pa.schema(described(field.name, field.type, by_name.get(field.name)) for field in rows.table.schema)
    return cells.typed(replace(rows, table=rows.table.cast(schema)), request)


def spans_of(rule: str) -> list[tuple[int, int]]:
    """A column runs up to the space before the next one's dashes, and the last to the end of the line."""
    starts = [dashes.start() for dashes in re.finditer("-+", rule)]
    return list(zip(starts, [start - 1 for start in starts[1:]] + [2**31], strict=True))


def cut(heading: re.Match[str], line: str) -> list[str]:
    """Return the cells of the heading's line of "names" or of "units"."""
    text = heading[line] or ""
    if heading["gap"] == " ":
        return [text[start:stop].strip() for start, stop in spans_of(heading["rule"])]
    if heading["gap"] == "," or '"""' in text:  # a spreadsheet has quoted some cells
        return layout.names_in(text, heading["gap"] or "\t")
    return [cell.strip() for cell in text.split(heading["gap"] or "\t")]


def rows_under(text: str, heading: re.Match[str], stop: int, request: Request, is_quoted: bool = False) -> Rows:
    body, line, gap = text[heading.end() : stop], text.count("\n", 0, heading.end()) + 1, heading["gap"] or "\t"
    if gap == " ":
        columns = splitting.fixed_width(splitting.lines_of(body), spans_of(heading["rule"]))
        joined = pc.binary_join_element_wise(*columns, gap := "\t", null_handling="replace")
        body = "\n".join(joined.to_pylist())
    quote = '"' if is_quoted or gap == "," else None  # commas come from a spreadsheet; the archives quote nothing
    found = Layout(gap, cut(heading, "names"), heading.end(), line, quote)
    return delimited.text_rows(body, found, request, pads_nulls=True)
