"""The files that archives, pipelines and spreadsheets write open with the right names, types, units and nulls."""

import csv
import datetime
import gzip
import io
import re
import warnings
import zipfile
from pathlib import Path

import astropy
import astropy.units as u
import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from astropy.coordinates import FK4, FK5, SkyCoord
from astropy.io import fits
from astropy.io.votable import parse
from astropy.table import MaskedColumn, Table

import acid
from acid.catalog.targets import open_targets
from acid.errors import RegistryError, ValidationError
from acid.io.formats import votable_rows
from acid.io.formats.export import export
from acid.io.formats.request import ReadOptions
from tests.servers import http_server

RULE = "-" * 80
DESCRIPTION = f"""Byte-by-byte Description of file: stars.dat
{RULE}
   Bytes Format Units  Label  Explanations
{RULE}
   1-  3 A3     ---    Name   Name
   5-  6 I2     h      RAh    Hours (J2000)
   8-  9 I2     min    RAm    Minutes
  11- 14 F4.1   s      RAs    Seconds
      16 A1     ---    DE-    Sign
  17- 18 I2     deg    DEd    Degrees
  20- 21 I2     arcmin DEm    Arcminutes
  23- 24 I2     arcsec DEs    ? Arcseconds
  26- 31 F6.2   mag    V      ?=-99 Magnitude
{RULE}
"""
FIXED = "007 01 30 36.0 -00 30 36  12.25\nM 2 13 00 00.0 +20 15    -99.00\n"
VIZIER = """#
#   VizieR Astronomical Server
#RESOURCE=yCat_1
#Name: X/1
#Table\tX_1_notes:
#Name: X/1/notes
#Column\tSeq\t(I3)\tNumber\t[ucd=meta.id]
#Column\tNote\t(A6)\tRemark\t[ucd=meta.note]
Seq|Note
 |
---|------
  2|"12
  3|13

#Table\tX_1_stars:
#Name: X/1/stars
#Column\tV\t(F5.2)\tMagnitude\t[ucd=phot.mag]
RAJ2000|DEJ2000|V
"h:m:s"|"d:m:s"|mag
--------|---------|-----
01 30 36|-00 30 36|   12
13 00 00|+20 15 00|

"""


@pytest.fixture
def source(tmp_path):
    def source(content, name="list.txt", ra=None, dec=None, **options):
        if isinstance(content, str | bytes):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            content.writeto(tmp_path / name, overwrite=True)
        return open_targets(tmp_path / name, ra=ra, dec=dec, options=ReadOptions(**options))

    return source


def places(found):
    return np.array([found.table[name].to_numpy() for name in found.position]).T


def votable(body, rows="<TR><TD>150</TD><TD>20</TD></TR>", before=""):
    data = f"<DATA><TABLEDATA>{rows}</TABLEDATA></DATA>"
    return f'<VOTABLE version="1.3"><RESOURCE>{before}<TABLE>{body}{data}</TABLE></RESOURCE></VOTABLE>'


def hdu(header=(), name=None, **columns):
    found = fits.table_to_hdu(Table(columns))
    found.header.update(header)
    found.name = name or ""
    return found


@pytest.mark.parametrize("gap", "\t;|")
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_vizier_download_gives_one_of_its_tables(source, gap, end):
    text = VIZIER.replace("|", gap).replace("\n", end)
    assert source(text).table.to_pydict() == {"Seq": [2, 3], "Note": ['"12', "13"]}
    stars = source(text, ra="RAJ2000", dec="DEJ2000")
    np.testing.assert_allclose(places(stars), [[22.65, -0.51], [195, 20.25]])
    assert stars.table["V"].equals(pa.chunked_array([[12.0, None]]))
    assert stars.table.field("V").metadata == {b"unit": b"mag", b"description": b"Magnitude", b"ucd": b"phot.mag"}
    for table in (1, "stars", "X/1/stars"):
        assert source(text, table=table).table.column_names == ["RAJ2000", "DEJ2000", "V"]
    with pytest.raises(ValidationError, match=r"no table 'x'(?s:.*)X/1/stars"):
        source(text, table="x")


@pytest.mark.parametrize("closing", ["", "--- --------- ----------- -----\n"])
def test_a_vizier_download_as_plain_text(source, closing):
    text = """#RESOURCE=yCat_1
#Table\tX_1_stars:
#---Details of Columns:
    Name              (a3)   Name (1) [ucd=meta.id]
    RAJ2000 ("h:m:s") (A9)   Right ascension [ucd=pos.eq.ra]
    DEJ2000 (deg)     (F6.2) Declination [ucd=pos.eq.dec]
    logg ([cm/s2])    (F5.2) ? Gravity
--- --------- ----------- -----
Na  RAJ2000   DEJ2000     logg
me  ("h:m:s") (deg)       ([cm/
--- --------- ----------- -----
M 2 01 30 36       -00.51     4
#12 13 00 00       +20.25
"""
    found = source(text + closing + "#END#\n", ra="RAJ2000", dec="DEJ2000")
    np.testing.assert_allclose(places(found), [[22.65, -0.51], [195, 20.25]])
    assert found.table.select(["Name", "logg"]).to_pydict() == {"Name": ["M 2", "#12"], "logg": [4.0, None]}
    assert found.table.field("logg").metadata == {b"unit": b"dex(cm / s2)", b"description": b"? Gravity"}


@pytest.mark.parametrize(
    ("ending", "why"), [("#Table\tX:\n", "found no rows"), ("#INFO\tError=No X\t\n", "failed: No X")]
)
def test_a_vizier_download_with_no_table_says_why(source, ending, why):
    with pytest.raises(RegistryError, match=why):
        source(f"#\n#   VizieR Astronomical Server\n\n{ending}")


@pytest.mark.parametrize("ending", [f"{RULE}\n", f"{'=' * 80}\n(End)  The editor\n"])
def test_a_rule_may_close_the_rows_of_a_machine_readable_table(source, ending):
    assert source(DESCRIPTION + FIXED + ending).table["V"].to_pylist() == [12.25, None]
    assert source(DESCRIPTION).rows == source(f"{DESCRIPTION}Note (1): A note.\n{ending}").rows == 0


def test_a_repeated_format_gives_several_columns(source):
    table = source(DESCRIPTION.replace("F6.2 ", "2F3.1") + FIXED[:25] + "1.52.5\n").table
    assert table.select(["V", "V_1"]).to_pylist() == [{"V": 1.5, "V_1": 2.5}]


@pytest.mark.parametrize(
    "text",
    [
        "# name V plx\n# - mag mas\nVega 0.5 130\n",
        "# Made by me\n# name V plx\n# - (mag) (mas)\n# 1 2 3\nVega 0.5 130\n",
        "name V plx\n# - [mag] [mas]\nVega 0.5 130\n",
    ],
)
def test_comments_as_wide_as_the_header_are_not_taken_for_it(source, text):
    table = source(text).table
    assert table.to_pylist() == [{"name": "Vega", "V": 0.5, "plx": 130}]
    assert table.field("plx").metadata == {b"unit": b"mas"}


def test_bands_are_not_taken_for_units(source):
    assert source("# 2MASS colours\n# J K\n1.5 2.5\n").table.column_names == ["J", "K"]


def test_a_table_drawn_in_a_box(source):
    border = "+------+-----+\n"
    text = f"{border}| name | V   |\n{border}| M 31 | 3.5 |\n| Vega |     |\n{border}"
    assert source(text).table.to_pydict() == {"name": ["M 31", "Vega"], "V": [3.5, None]}


@pytest.mark.parametrize(
    ("ra", "dec"), [("RAh", "DEd"), ("RA", "DE"), (["RAh", "RAm", "RAs"], ["DE-", "DEd", "DEm", "DEs"])]
)
@pytest.mark.parametrize("beside", [False, True])
def test_a_machine_readable_table_with_a_split_position(source, tmp_path, ra, dec, beside):
    if beside:
        (tmp_path / "ReadMe").write_text(f"A survey\n\n{DESCRIPTION}\nNotes\n{RULE}\n")
    found = source(FIXED if beside else "Title: A survey\n" + DESCRIPTION + FIXED, "stars.dat", ra, dec)
    np.testing.assert_allclose(places(found), [[22.65, -0.51], [195, 20.25]])
    assert found.table.select(["Name", "RAh", "V"]).to_pydict() == {
        "Name": ["007", "M 2"],
        "RAh": [1, 13],
        "V": [12.25, None],
    }


@pytest.mark.parametrize(
    ("columns", "row", "dec", "wanted"),
    [
        ("0.1s RAds|--- DE-|deg DEd|0.1arcmin DEdm", "360   -  20 306", "DEd", [22.65, -20.51]),
        ("--- RAds|--- DE-|deg DEd|arcmin DEm", "360      20  30", "DEd", [22.65, 20.5]),
        ("0.1s RAs|--- DE-|deg DEd", " 36   -  20", "DEd", [22.515, -20]),
        ("s RAs|--- DE-|deg DEdeg", " 36   - 0.5", "DEdeg", [22.65, -0.5]),
        ("s RAs|--- DE-|deg DEd|deg DEdeg", " 36   -   0 -.5", "DEdeg", [22.65, -0.5]),
    ],
)
def test_the_split_positions_of_old_catalogs(source, columns, row, dec, wanted):
    lines = [
        f" {4 * at + 1}-{4 * at + 3} {'A3' if 'DE-' in column else 'F3.0'} {column} Right Ascension 1950"
        for at, column in enumerate(["h RAh", "min RAm", *columns.split("|")])
    ]
    head = DESCRIPTION.replace("-by-", "-per-").splitlines()[:4]
    found = source("\n".join([*head, *lines, RULE, f"  1  30 {row}"]), ra="RAh", dec=dec)
    star = SkyCoord(*wanted, unit="deg", frame="fk4").icrs
    np.testing.assert_allclose(places(found), [[star.ra.deg, star.dec.deg]])


def test_a_readme_describes_each_part_of_a_large_table(source, tmp_path):
    (tmp_path / "ReadMe").write_text(DESCRIPTION)
    assert source(gzip.compress(FIXED.encode()), "stars.dat.07.gz").table["Name"].to_pylist() == ["007", "M 2"]


def test_a_null_value_after_the_mark_of_a_note(source):
    column = source(DESCRIPTION.replace("F6.2   mag    V      ?", "D6.2   [-]    V      *[0/20]?") + FIXED).table
    assert (column["V"].to_pylist(), column.field("V").metadata[b"unit"]) == ([12.25, None], b"dex")


@pytest.mark.parametrize(("others", "is_converted"), [("", True), ("#Coosys\tG:\tgalactic\n", False)])
def test_a_vizier_download_declares_its_frame(source, others, is_converted):
    text = f"#RESOURCE=x\n#Coosys\tB1900:\teq_FK4 B1900\n{others}x|y\n---|---\n150|20\n"
    star = SkyCoord(150, 20, unit="deg", frame=FK4(equinox="B1900") if is_converted else "icrs").icrs
    np.testing.assert_allclose(places(source(text, ra="x", dec="y")), [[star.ra.deg, star.dec.deg]])


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
@pytest.mark.parametrize("kind", ["rdb", "tdat"])
def test_astropys_rarer_formats_are_known_by_their_content(source, kind):
    Table({"name": ["NGC 1"], "v": [1.5]}).write(text := io.StringIO(), format=f"ascii.{kind}")
    table = source(text.getvalue()).table
    assert table.to_pylist() == [{"name": "NGC 1", "v": 1.5}]
    assert b"unit" not in (table.field("v").metadata or {})


@pytest.mark.parametrize(("kind", "cell"), [("short", "70000"), ("double", "1,5")])
def test_a_votable_number_that_astropy_alters_is_pointed_out(source, kind, cell):
    with pytest.warns(UserWarning, match=f"At line 2:.*'{cell}'"):
        source(votable(f'<FIELD name="a" datatype="{kind}"/>', f"\n<TR><TD>{cell}</TD></TR>"))


def test_a_split_declination_keeps_the_sign_of_zero(source):
    found = source("h,m,s,d,am,as\n1,30,36,-00,30,36\n", ra=["h", "m", "s"], dec=["d", "am", "as"])
    np.testing.assert_allclose(places(found), [[22.65, -0.51]])


@pytest.mark.parametrize(
    "cell",
    [
        "01 30 36.0 -00 30 36",
        "01:30:36-00:30:36",
        "22.65 -0.51",
        "22.65, -0.51",
        "1h30m36s -0d30m36s",
        "J013036-003036",
    ],
)
def test_a_position_in_one_column(source, cell):
    found = source(f"id;at\n1;{cell}\n2;13 00 00 20 15 00\n3;\n4;195,20.25\n", ra="at", dec="at")
    np.testing.assert_allclose(places(found), [[22.65, -0.51], [195, 20.25], [np.nan] * 2, [195, 20.25]])


def test_a_simbad_listing(source):
    name = "coord1 (ICRS,J2000/2000)"
    text = f"C.D.S.  -  SIMBAD4\n\nV < 9\n-----\n\n#|identifier|typ|{name}|Mag V\n-|---|---|---|---\n"
    found = source(text + "1|A 1|* |01 30 36 -00 30 36| ~\n2|B|~|No Coord.|9.5\n" + "=" * 80, ra=name, dec=name)
    np.testing.assert_allclose(places(found), [[22.65, -0.51], [np.nan] * 2])
    assert found.table.select(["typ", "Mag V"]).to_pydict() == {"typ": ["*", None], "Mag V": [None, 9.5]}


def test_gaia_bulk_files_write_null(source):
    types = {"id": "int64", "n": "int16", "lib": "string", "ok": "bool"}
    head = "# %ECSV 1.0\n# ---\n# delimiter: ','\n# datatype:\n"
    head += "".join(f"# - {{name: {name}, datatype: {kind}}}\n" for name, kind in types.items()) + "id,n,lib,ok\n"
    table = source(gzip.compress(f'{head}1,null,null,"False"\n2,7,"A",null\n'.encode()), "a.csv").table
    assert table.to_pydict() == {"id": [1, 2], "n": [None, 7], "lib": [None, "A"], "ok": [False, None]}
    assert table["n"].type == pa.int16()
    assert source(head + "1,2,null,True\n").table["lib"].to_pylist() == ["null"]
    with pytest.raises(ValidationError, match=r"list.txt, line 11, column 'n': 'x' .* 2 of 3 rows are bad"):
        source(head + "1,2,a,True\n2,x,a,True\n3,70000,a,True\n")


def test_sextractor_catalogs_open_under_any_name(tmp_path):
    (tmp_path / "field").write_text("#   1 NUMBER  Serial\n#   2 FLUX_APER  Flux  [count]\n  1  2.5  3.5\n")
    chips = [
        part for n in range(3) for part in (hdu(name="LDAC_IMHEAD", card=["END"]), hdu(name="LDAC_OBJECTS", n=[n]))
    ]
    fits.HDUList([fits.PrimaryHDU(), *chips]).writeto(tmp_path / "test.cat")
    with acid.Connection(tmp_path, workers=1) as db:
        assert db.open("field").to_pylist() == [{"NUMBER": 1, "FLUX_APER": 2.5, "FLUX_APER_1": 3.5}]
        assert db.open("test.cat").to_arrow()["n"].to_pylist() == [0, 1, 2]
        assert db.open(tmp_path / "test.cat", table=4).to_pylist() == [{"n": 1}]


@pytest.mark.parametrize(("above", "below"), [("", ""), ("# 2019 release\n", "#\n")])
def test_any_header_that_numbers_its_columns(source, above, below):
    header = f"{above}# 1 id  Identifier\n# 2 flux  Total flux [counts/s]\n# 3 z  Redshift\n{below}"
    table = source(header + "a 2.5 3.5\n").table
    assert table.to_pylist() == [{"id": "a", "flux": 2.5, "z": 3.5}]
    for rest in ("a b\n1 2\n", "# a b\n1 2\n"):  # these make the comments notes
        assert source(header + rest).table.to_pylist() == [{"a": 1, "b": 2}]


@pytest.mark.parametrize(
    ("written", "meant"),
    [("KM/S", "km/s"), ("MAS/YR", "mas/yr"), ("JY/BEAM", "Jy/beam"), ("ergs/cm**2/s", "erg/cm2/s")],
)
def test_old_spellings_of_units(source, written, meant):
    assert source(hdu({"TUNIT1": written}, x=[1.0])).table.field("x").metadata[b"unit"].decode() == u.Unit(meant)


def test_a_vizier_row_may_be_all_nulls(source):
    table = source("#RESOURCE=x\nB|V\n--|--\n 1| 2\n  |  \n 3| 4\n|\n").table
    assert table.to_pydict() == {"B": [1, None, 3], "V": [2, None, 4]}


def test_a_workbook(source):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("May")
    rows = [["Targets"], [], ["id", "ra", "dec", "n", "when"], ["007", 22.65, -0.51, 3, datetime.date(2024, 1, 2)]]
    for row in [*rows, ["8", datetime.time(13), datetime.timedelta(hours=41.25)]]:
        sheet.append(row)
    book.save(stream := io.BytesIO())
    found = source(stream.getvalue(), "a.xlsx", "ra", "dec")
    np.testing.assert_allclose(places(found), [[22.65, -0.51], [195, 41.25]])
    others = {"id": ["007", "8"], "n": [3, None], "when": ["2024-01-02", None]}
    assert found.table.select(list(others)).to_pydict() == others
    assert source(stream.getvalue(), "a.xlsx", table="may").rows == 2
    with pytest.raises(ValidationError, match="sheet 'May', line 4, column 'when'"):
        source(stream.getvalue(), "a.xlsx", "when", "dec")


@pytest.mark.parametrize("first", ["Gal 1\tAGN\t22.5\tSb\tx", "Gal 1\tAGN\t1h30m36s\tSb\tx", "Gal 1\tAGN\t22.5\t--\tx"])
def test_a_list_with_no_header_keeps_its_first_row(source, first):
    assert source(f"{first}\nGal 2\tQSO\t195\t{'3' if '--' in first else 'E'}\ty\n").rows == 2


@pytest.mark.parametrize("text", ["M 31\nVega\n", "NGC224,AGN\nAltair,Star\n", "x\tJ1230+1223\ny\tVega\n"])
def test_a_designation_is_never_the_name_of_a_column(source, text):
    assert source(text, "a.csv").rows == 2


@pytest.mark.filterwarnings("error")
def test_a_first_line_that_could_be_a_row_is_pointed_out(source):
    text = "Vega,Lyr\nDeneb,Cyg\n"
    with pytest.warns(UserWarning, match="'Vega', 'Lyr'.*no_header"):
        assert source(text).rows == 1
    assert source(text, format="no_header").table.to_pydict() == {"col1": ["Vega", "Deneb"], "col2": ["Lyr", "Cyg"]}
    assert source(text, format="csv").rows == source("Star,Constellation\nDeneb,Cyg\n").rows == 1


def test_decimal_commas_with_no_header(source):
    assert source("a;1,5;2,25\nb;3,5;4,75\n").table["col3"].to_pylist() == [2.25, 4.75]


@pytest.mark.parametrize("gap", "\t;,")
def test_a_vizier_download_with_every_cell_in_quotes(source, gap):
    rows = [re.split(r"[|\t]", line) for line in VIZIER.splitlines()]
    rows[rows.index(["  3", "13"])][1] = f"1{gap}3"
    csv.writer(text := io.StringIO(), delimiter=gap, quoting=csv.QUOTE_ALL).writerows(rows)
    plain = VIZIER.replace("|", "\t")
    assert source(text.getvalue(), table="stars").table.equals(source(plain, table=1).table, check_metadata=True)
    assert source(text.getvalue()).table.to_pydict() == {"Seq": [2, 3], "Note": ['"12', f"1{gap}3"]}


def test_fits_text_ends_at_a_nul_and_a_cut_file_is_refused(source, monkeypatch):
    monkeypatch.setattr("acid.io.formats.fits._BATCH_ROWS", 2)
    given = {"a": [b"x  ", b"", b" y"], "b": [b"p\0q", b"r", b""], "c": ["é".encode(), b"s ", b""], "x": [1, np.nan, 3]}
    hdu(**given).writeto(stream := io.BytesIO())
    wanted = {"a": ["x", None, " y"], "b": ["p", "r", None], "c": ["é", "s", None], "x": [1, None, 3]}
    assert source(stream.getvalue(), "a.fits.gz").table.to_pydict() == wanted
    with pytest.raises(RegistryError, match="ends before its last row"):
        source(stream.getvalue()[: -2880 + 40], "a.fits")


def test_a_header_may_hold_years(source):
    assert source("name,2019,2020\nVega,5,6\n").table.to_pylist() == [{"name": "Vega", "2019": 5, "2020": 6}]


def test_columns_lined_up_over_dashes(source):
    table = source("name    V  n\n----- --- --\nM 31  3.5\nVega       2\n").table
    assert table.to_pydict() == {"name": ["M 31", "Vega"], "V": [3.5, None], "n": [None, 2]}


def test_nulls_in_a_fits_ascii_table(source, tmp_path):
    columns = [
        fits.Column("n", "I4", null="-99", array=[1, -99, 7777]),
        fits.Column("x", "F6.1", null="-9.0", unit="DEGREES", array=[0, -9, 7777]),
    ]
    fits.TableHDU.from_columns(columns).writeto(stream := io.BytesIO())
    table = source(stream.getvalue().replace(b"77777777.0", b" " * 10), "a.fits").table
    assert table.to_pydict() == {"n": [1, None, None], "x": [0, None, None]}
    assert table.field("x").metadata == {b"unit": b"deg"}


def test_a_fits_ascii_table_may_imply_the_decimal_point(source):
    fits.TableHDU.from_columns([fits.Column("x", "F6.2", array=[12.34, 5])]).writeto(stream := io.BytesIO())
    assert source(stream.getvalue().replace(b"12.34", b" 1234"), "a.fits").table["x"].to_pylist() == [12.34, 5]


def test_a_complex_column_and_masks_that_astropy_stores_apart(source):
    assert source(hdu(z=[1 + 2j], n=[3])).table.to_pylist() == [{"z": {"real": 1, "imag": 2}, "n": 3}]
    given = Table({"n": MaskedColumn([1, 2], mask=[False, True], description="Count")})
    given.write(stream := io.BytesIO(), format="fits", serialize_method="data_mask")
    table = source(stream.getvalue()).table
    assert (table.to_pydict(), table.field("n").metadata) == ({"n": [1, None]}, {b"description": b"Count"})


def test_parquet_keeps_astropys_masks_and_units(source, tmp_path):
    Table({"n": MaskedColumn([1, 2], mask=[False, True], unit="mag")}).write(tmp_path / "a.parquet")
    table = open_targets(tmp_path / "a.parquet", ra=None, dec=None).table
    assert (table.to_pydict(), table.field("n").metadata) == ({"n": [1, None]}, {b"unit": b"mag"})


@pytest.mark.parametrize("cell", [True, b"\xff", [1.0], {"x": 1}, datetime.date(2024, 1, 2)])
@pytest.mark.parametrize(("ra", "dec"), [("a", "b"), ("a", "a"), (["a", "b"], ["c", "d"])])
def test_a_column_of_any_type_is_refused_by_name(cell, ra, dec):
    with pytest.raises(ValidationError, match="'a'"):
        open_targets({name: [cell] for name in "abcd"}, ra=ra, dec=dec)


def test_tap_results_say_when_they_are_not_whole(source):
    fields = '<FIELD name="a" datatype="int"/><FIELD name="b" datatype="int"/>'
    with pytest.warns(UserWarning, match="cut short"):
        assert source(votable(fields, before='<INFO name="QUERY_STATUS" value="OVERFLOW"/>')).rows == 1
    with pytest.raises(RegistryError, match="failed: Too slow"):
        source(votable(fields, before='<INFO name="QUERY_STATUS" value="ERROR">Too slow</INFO>'))
    linked = votable(fields).replace("<TABLEDATA>", '<BINARY><STREAM href="file:none"/></BINARY><TABLEDATA>')
    with pytest.raises(RegistryError, match="only links"):
        source(linked)


@pytest.mark.parametrize("serialization", ["tabledata", "binary", "binary2"])
def test_plain_votables_are_decoded_by_the_column_as_astropy_decodes_them(source, serialization):
    kinds = 'short"><VALUES null="-9"/></FIELD', 'float"/', 'char" arraysize="*"/', 'boolean"/', 'long"/'
    kinds += 'unicodeChar" arraysize="*"/', 'char" arraysize="4"/', 'unsignedByte"/'
    head = "".join(f'<FIELD name="c{n}" datatype="{kind}>' for n, kind in enumerate(kinds))
    rows = ["1|0.1|a &lt;&amp;amp;|T|4611686018427387905|\xe9|ab|255", "-9|NaN|||2||abcd|0", "3||c|false|3|z||1"]
    rows = "\n".join(f"<TR><TD>{row.replace('|', '</TD> <TD>')}</TD></TR>" for row in rows).replace(
        "<TD></TD>", "<TD/>"
    )
    with warnings.catch_warnings(action="ignore"):
        parse(io.BytesIO(votable(head, rows).encode())).to_xml(stream := io.BytesIO(), tabledata_format=serialization)
        wanted = parse(io.BytesIO(data := stream.getvalue())).get_first_table()
    by_column = votable_rows.columns(votable_rows.cut(data), wanted.fields)
    assert [values.to_pylist() for values in by_column] == [plain(list(c)) for c in wanted.to_table().itercols()]
    assert source(data).table.columns == [pa.chunked_array([values]) for values in by_column]


@pytest.mark.parametrize("cell", ["<![CDATA[A]]>", "&#65;", "A<!-- <TD>b</TD> -->"])
def test_unusual_markup_in_a_votable(source, cell):
    text = votable('<FIELD name="a" datatype="char" arraysize="*"/>', f"<TR><TD>{cell}</TD></TR>")
    assert source(text).table["a"].to_pylist() == ["A"]


def fields(ref=""):
    return "".join(f'<FIELD name="{name}" datatype="double" {ref}/>' for name in ("ra", "dec"))


PLAIN = {"ra": [150.0], "dec": [20.0]}
OLD = '<COOSYS ID="c" system="eq_FK4" equinox="B1950"/>'
FRAMES = {
    "ref": (votable(fields('ref="c"'), before=OLD + '<COOSYS ID="d" system="ICRS"/>'), "ra dec", None, FK4()),
    "only coosys": (votable(fields(), before='<COOSYS ID="c" system="galactic"/>'), "ra dec", None, "galactic"),
    "fits": (hdu({"RADESYS": "FK5", "EQUINOX": 1975.0}, **PLAIN), "ra dec", None, FK5(equinox="J1975")),
    "equinox alone": (hdu({"EQUINOX": 1950.0}, **PLAIN), "ra dec", None, FK4()),
    "epoch of observation": (hdu({"EPOCH": 2016.0}, **PLAIN), "ra dec", None, "icrs"),
    "J2000": (hdu({"RADESYS": "FK5", "EQUINOX": 2000.0}, **PLAIN), "ra dec", None, "icrs"),
    "axis type": (hdu({"TCTYP1": "GLON-CAR"}, x=[150.0], y=[20.0]), "x y", None, "galactic"),
    "name over header": (hdu({"EQUINOX": 1950.0}, RAJ2000=[150.0], DEJ2000=[20.0]), "RAJ2000 DEJ2000", None, "icrs"),
    "header of other columns": (hdu({"COORDSYS": "GALACTIC"}, GLON=[1.0], **PLAIN), "ra dec", None, "icrs"),
    "B1950 name": ("RAB1950,DEB1950\n10:00:00,20\n", "RAB1950 DEB1950", None, FK4()),
    "GLON": ("GLON,GLAT\n150:00:00,20\n", "GLON GLAT", None, "galactic"),
    "option": ("ra,dec\n150,20\n", "ra dec", "fk5 J1975", FK5(equinox="J1975")),
    "astropy's": ("ra,dec\n150,20\n", "ra dec", FK4(equinox="B1900"), FK4(equinox="B1900")),
    "overruled": (votable(fields('ref="c"'), before=OLD), "ra dec", "icrs", "icrs"),
}


@pytest.mark.parametrize("case", FRAMES)
def test_frames_are_converted(source, tmp_path, case):
    content, names, option, frame = FRAMES[case]
    true = SkyCoord(150 * u.deg, 20 * u.deg, frame=frame).icrs
    found = source(content, "a.dat", *names.split(), frame=option)
    np.testing.assert_allclose(places(found), [[true.ra.deg, true.dec.deg]], rtol=0, atol=1e-10)
    # What is written out is not converted a second time.
    path = export([found.table], found.schema, tmp_path / "out.ecsv")
    assert (places(open_targets(path, ra=found.position.ra, dec=found.position.dec)) == places(found)).all()


def test_h_is_a_band_when_both_coordinates_have_it(source):
    assert places(source("ra_h,dec_h\n10,2\n", ra="ra_h", dec="dec_h")).tolist() == [[10, 2]]
    assert places(source("ra_h,dec\n10,2\n", ra="ra_h", dec="dec")).tolist() == [[150, 2]]


def test_other_encodings_must_be_named(source):
    text = "name,n\n\N{GREEK SMALL LETTER RHO} Oph\N{IDEOGRAPHIC COMMA},1\n"
    with pytest.raises(RegistryError, match="encoding="):
        source(text.encode("shift_jis"))
    with pytest.warns(UserWarning, match="gives 'ñ Oph,1'.*encoding="):  # these bytes are valid Windows-1252 too
        source(text.replace("\N{IDEOGRAPHIC COMMA}", "").encode("cp1253"))
    assert source(text.encode("shift_jis"), encoding="shift_jis").table.equals(source(text).table)


@pytest.mark.parametrize("name", ["list.csv", "list.csv.gz"])
def test_pieces_keep_the_encoding_of_the_head(db, tmp_path, name):
    def read(first, last, **options):
        data = first + b",1\n" + b"plain,2\n" * 20_000 + last + b",3\n"
        (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(b"name,n\n" + data))
        return db.open(tmp_path / name, filename=True, **options).where("n <> 2").to_arrow()["name"].to_pylist()

    with pytest.raises(RegistryError, match=r"(?s)Line 20003 .* is not utf-8.*encoding="):
        read(b"a", b"\xf1 Oph")
    assert read(b"a", b"\xf1 Oph", encoding="cp1253") == ["a", "\N{GREEK SMALL LETTER RHO} Oph"]
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert read(b"\xe9", b"\xc3\xa9") == ["é", "Ã©"]


def test_a_readme_and_a_votable_keep_their_letters(source, tmp_path):
    (tmp_path / "ReadMe").write_bytes(DESCRIPTION.replace("Name  ", "Nomé  ").encode())
    assert "Nomé" in source(FIXED, "stars.dat").table.column_names
    assert source(votable(fields()).encode("utf-16")).table.to_pylist() == [{"ra": 150, "dec": 20}]


@pytest.mark.parametrize("text", ['[{"ra": 1, "dec": 2},\n{"ra": 3, "dec": 4}]', '<?xml version="1.0"?>\n<a b="1"/>'])
def test_json_and_other_xml_do_not_pass_for_columns(source, text):
    with pytest.raises(RegistryError, match=r"holds (JSON|XML)"):
        source(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "fots"}, "no format 'fots'"),
        ({"format": "fits"}, "Cannot read .* as fits"),
        ({"encoding": "klingon"}, "no encoding"),
        ({"table": 2}, "holds one table"),
        ({"frame": "fk4"}, "none is named"),
        ({"frame": "fk6", "ra": "ra", "dec": "dec"}, "no frame 'fk6'"),
        ({"ra": "ra", "dec": "dec"}, "line 3, column 'dec': '91' .* 2 of 3 rows are bad"),
    ],
)
def test_bad_options(source, options, message):
    with pytest.raises((RegistryError, ValidationError), match=message):
        source("ra,dec\n1,2\n" + ("" if "frame" in options else "1,91\n1,92\n"), **options)


def test_a_zip_of_several_files_needs_a_choice(source):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "x\n1\n")
        archive.writestr("b.csv", "y\n2\n")
    with pytest.raises(RegistryError, match="several files"):
        source(stream.getvalue(), "both.zip")
    assert source(stream.getvalue(), "both.zip", table="b.csv").table.to_pylist() == [{"y": 2}]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_quoted_text_comes_back_exactly(source, tmp_path, suffix):
    rng = np.random.default_rng(2)
    for _ in range(40):
        words = ["".join(rng.choice(list("a ,\t;|\"'\r\n#="), rng.integers(5))) for _ in range(8)]
        table = pa.table({"first": ["x", *words, None], "n": range(10), "last": [None, *words[::-1], "x"]})
        path = export([table], table.schema, tmp_path / f"a.{suffix}")
        assert open_targets(path, ra=None, dec=None).table.equals(table), path.read_bytes()
    for values in ([1, None, 3, None], [None, "a", None, " b"]):
        table = pa.table({"note": values})
        assert open_targets(export([table], table.schema, path), ra=None, dec=None).table.equals(table)


def test_a_file_that_quotes_everything_has_nulls(source):
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows([["a", "b\nc"], ["x", None], [None, 2]])
    assert source(text.getvalue()).table.to_pydict() == {"a": ["x", None], "b c": [None, 2]}


def plain(value):
    if isinstance(value, list | np.ndarray) and value is not np.ma.masked:
        return [plain(item) for item in value] or None  # astropy has an empty array under the mask
    value = None if value is np.ma.masked else value.item() if isinstance(value, np.generic) else value
    value = complex(value["real"], value["imag"]) if isinstance(value, dict) else value
    return None if value != value or value == "" else value


SAMPLES = {
    "ascii": "cds.dat cds2.dat cdsFunctional.dat daophot.dat.gz daophot2.dat ipac.dat.Z sextractor2.dat short.rdb.xz "
    "latex1.tex html.html simple.txt simple_csv_missing.csv test4.dat fixed_width_2_line.txt no_data_ipac.dat",
    "fits": "tb.fits btable.fits tdim.fits variable_length_table.fits memtest.fits ascii_i4-i20.fits stddata.fits",
    "votable": "irsa-nph-m31.xml gemini.xml regression.xml vizier_b2_votable.xml binary2_masked_strings.xml",
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, names in SAMPLES.items() for name in names.split()])
def test_astropys_own_samples_read_as_in_astropy(kind, name):
    path = Path(astropy.__file__).parent / "io" / kind / "tests" / "data" / name
    if not path.exists():
        pytest.skip("this build of astropy has no test data")
    with warnings.catch_warnings(action="ignore"):
        wanted = Table.read(
            path, format=None if name.endswith(".csv") else kind, **{"table_id": 0} if kind == "votable" else {}
        )
    found = open_targets(path, ra=None, dec=None).table
    for ours, theirs in zip(found.columns, wanted.itercols(), strict=True):
        assert list(map(plain, ours.to_pylist())) == list(map(plain, theirs)), theirs.name


def test_a_remote_file_opens_under_any_name(db, tmp_path):
    (tmp_path / "result").write_text(votable(fields()))
    (tmp_path / "stars.dat").write_text(FIXED)
    (tmp_path / "ReadMe").write_text(DESCRIPTION)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "plain.dat").write_text("a b\n1 2\n")
    with http_server(tmp_path) as server:
        assert db.open(f"{server.url}/result").to_pylist() == [{"ra": 150, "dec": 20}]
        assert db.open(f"{server.url}/stars.dat").to_arrow()["Name"].to_pylist() == ["007", "M 2"]
        assert db.open(f"{server.url}/folder/plain.dat").to_pylist() == [{"a": 1, "b": 2}]
        with pytest.raises(RegistryError, match="not a HATS catalog"):
            db.open(f"{server.url}/folder")


def test_sql_does_not_call_a_file_a_missing_catalog(db, tmp_path, monkeypatch):
    (tmp_path / "mine.csv").write_text("a,b\n1,2\n")
    monkeypatch.chdir(tmp_path)
    for name in ("mine.csv", tmp_path / "mine.csv"):
        with pytest.raises(RegistryError, match=r"(?s)mine.csv.* is a file.*register_file"):
            db.sql.query(f'SELECT * FROM "{name}"')
