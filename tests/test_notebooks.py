import nbformat
import pytest

from notebooks import first_cells

NOTEBOOKS = sorted(first_cells.FOLDER.glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_first_cells_are_current(path):
    assert first_cells.rewritten(path, first_cells.repository()) == nbformat.read(path, 4)


def test_one_url_gives_the_source_and_the_link():
    path = first_cells.FOLDER / "1_quick_start.ipynb"
    install, title = first_cells.rewritten(path, "https://github.com/owner/name.git").cells[:2]
    assert "git clone --quiet https://github.com/owner/name.git purerl" in install.source
    assert title.source.endswith("/github/owner/name/blob/main/notebooks/1_quick_start.ipynb)")
    assert "Colab](" not in first_cells.linked(title.source, path, None)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_saved_outputs_have_no_warning_or_error(path):
    for cell in nbformat.read(path, 4).cells:
        for output in cell.get("outputs", []):
            assert output.output_type != "error"
            assert "warning" not in output.get("text", "").lower()
