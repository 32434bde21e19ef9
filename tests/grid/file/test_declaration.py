from tests.reference import DOCS, TABLE, TABLES, with_tables


def test_the_manual_has_a_current_table_of_each_kind_of_key():
    manual = "".join(page.read_text() for page in DOCS.rglob("*.md"))
    assert {name for _, name in TABLE.findall(manual)} == set(TABLES)
    assert manual == with_tables(manual), "run `python -m tests.reference`"
