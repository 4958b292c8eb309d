import numpy as np

from instrument.analysis import list_recordings
from tests.support.analysis_cubes import create_cube, create_stripes
from tests.support.recordings import SETUP, write_recording


def test_listing_search_thumbnails_and_damage(tmp_path):
    setup = SETUP.model_copy(update={"sample": "Oak leaf", "metadata": {"temperature_c": 21.5}})
    leaf = write_recording(tmp_path / "monday" / "a", 3, 2, setup)
    create_cube(create_stripes(), sample="Oak leaf", warnings=("Too dim.",)).save(leaf / "cube.png")
    write_recording(tmp_path / "b", 1, 4)
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "manifest.json").write_text("{")

    entries = {entry.path.name: entry for entry in list_recordings(tmp_path)}
    summaries = {k: (e.measurement_count, e.shot_count, e.unit) for k, e in entries.items()}
    assert summaries == {"a": (3, 2, "reflectance"), "b": (1, 4, "counts/ms"), "broken": (0, 0, "")}
    assert entries["a"].warnings == ("Too dim.",) and "manifest" in entries["broken"].warnings[0]
    assert entries["a"].describe_fields()["temperature_c (user)"] == "21.5"
    for query, count in (("LEAF oak", 1), ("temperature_c=21.5", 1), ("oak birch", 0)):
        assert len(list_recordings(tmp_path, query)) == count

    thumbnail = entries["a"].load_thumbnail(48)
    assert thumbnail.shape == (24, 48, 3)
    assert np.argmax(thumbnail[12, 8::16], axis=1).tolist() == [1, 0, 2]
    assert entries["b"].load_thumbnail(40).shape == (24, 40, 3)
    assert entries["broken"].load_thumbnail(40) is None
