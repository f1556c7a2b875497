"""How a Fit shows itself in a terminal and in a notebook."""

from tests.methods.samples import table_of


def test_a_fit_prints_its_summary_and_a_short_table():
    text = repr(table_of("proportions", groups=500).fit("auto"))
    assert text.startswith("Read 500 rows as 500 groups")
    assert text.count("unit-") == 20
    assert len(text.splitlines()) < 40


def test_labels_stay_text_in_a_notebook_and_a_terminal():
    sample = table_of("estimates").changed(lambda data: data.assign(id="<b>\x1b[31m" + data["id"]))
    result = sample.fit("eb")
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert "\x1b" not in repr(result)
