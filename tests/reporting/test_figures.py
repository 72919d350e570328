import pytest

from ase_uflow.reporting.figures import create_figure, save_figure

PNG_SIGNATURE = b"\x89PNG"


def test_create_figure_displays_as_image_in_notebook():
    assert create_figure(1, 1)._repr_png_().startswith(PNG_SIGNATURE)


def test_save_figure_writes_only_image_formats(tmp_path):
    figure = create_figure(1, 1)
    assert save_figure(figure, tmp_path / "a.png") is figure
    assert (tmp_path / "a.png").read_bytes().startswith(PNG_SIGNATURE)
    with pytest.raises(ValueError, match=r"must be an image format; got '\.txt'"):
        save_figure(figure, tmp_path / "a.txt")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.png"]
