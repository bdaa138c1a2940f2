"""Folders of photos and videos, as phones and cameras fill them."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.storage.media import PHOTO_SUFFIXES, list_files, loop_video, read_photo


def names(folder):
    return [path.relative_to(folder).as_posix() for path in list_files(folder, PHOTO_SUFFIXES)]


def corner(height, width):
    """Black, with a white quarter at the top left."""
    picture = np.zeros((height, width, 3), np.uint8)
    picture[: height // 2, : width // 2] = 255
    return picture


def white_quarters(picture):
    height, width, _ = picture.shape
    return (picture.reshape(2, height // 2, 2, width // 2, 3).mean((1, 3, 4)) > 128).tolist()


def test_linked_folders_are_read_once(tmp_path):
    for name in ("photos/a.png", "photos/album.jpg/b.png", "photos/.trash/c.png", "elsewhere/d.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "photos" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "photos")
    assert names(tmp_path / "photos") == ["a.png", "album.jpg/b.png", "linked/d.png"]


def test_what_is_left_out_is_named(tmp_path):
    for name in ("a.png", "b.CR2", "c.CR2", "README.md", "Thumbs.db", "LICENSE"):
        (tmp_path / name).touch()
    (tmp_path / "unmounted").symlink_to(tmp_path / "nothing")
    with pytest.warns(UserWarning, match=r"3 files .*: b.CR2, c.CR2, unmounted\."):
        assert names(tmp_path) == ["a.png"]


def test_a_heic_photo_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise, as a phone held upright writes it
    pillow_heif.from_bytes("RGB", (128, 64), corner(64, 128).tobytes()).save(tmp_path / "IMG_1.HEIC", exif=exif.tobytes())
    (path,) = list_files(tmp_path, PHOTO_SUFFIXES)
    photo = np.asarray(read_photo(path, 64))
    assert photo.shape == (128, 64, 3) and white_quarters(photo) == [[False, True], [False, False]]


@pytest.mark.parametrize(
    "matrix", [*((x, 0, 0, y) for x in (1, -1) for y in (1, -1)), *((0, x, y, 0) for x in (1, -1) for y in (1, -1))]
)
def test_a_video_plays_as_it_was_held_and_mirrored(matrix, tmp_path):
    a, b, c, d = matrix
    path = tmp_path / "phone.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=5, width=64, height=32)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(corner(32, 64))) + stream.encode())
    # The track header's matrix takes (x, y) to (ax + cy, bx + dy), where y points down.
    content = bytearray(path.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, *(value << 16 for value in (a, b, 0, c, d)))
    path.write_bytes(content)
    frame = next(loop_video(path, 16, 24))
    expected = [[(x, y) == (-a - c, -b - d) for x in (-1, 1)] for y in (-1, 1)]  # The white quarter was at (-1, -1).
    assert frame.shape == (16, 24, 3) and white_quarters(frame) == expected


def test_a_comment_in_another_encoding_does_no_harm(tmp_path):
    Image.fromarray(corner(32, 32)).save(tmp_path / "clip.gif", comment="café".encode("latin-1"))
    assert white_quarters(next(loop_video(tmp_path / "clip.gif", 16, 16))) == [[True, False], [False, False]]


def test_a_file_with_sound_alone_is_named(tmp_path):
    with av.open(str(tmp_path / "song.mkv"), "w") as container:
        stream = container.add_stream("pcm_s16le", rate=8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    with pytest.raises(OSError, match=r"song\.mkv: it has no video track"):
        Backgrounds(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "white"), [("float32", 1), ("float32", 255), ("float32", 65535), ("int32", 255), ("uint16", 65535)]
)
def test_a_deep_tiff_keeps_its_greys(dtype, white, tmp_path):
    Image.fromarray((np.array([[0, 51, 204, 255]]) * white / 255).astype(dtype)).save(tmp_path / "scan.tif")
    assert np.asarray(read_photo(tmp_path / "scan.tif", 8))[0, :, 0].tolist() == [0, 51, 204, 255]


@pytest.mark.parametrize("value", [np.nan, -1.0, 1e9])
def test_a_tiff_of_no_known_range_is_refused(value, tmp_path):
    Image.fromarray(np.array([[0.5, value]], np.float32)).save(tmp_path / "scan.tif")
    with pytest.raises(OSError, match=r"scan.tif: its values"):
        read_photo(tmp_path / "scan.tif", 8)


@pytest.mark.parametrize(
    "ordered", [["1700000000.15.png", "1700000000.2.png", "1700000001.0.png"], ["take1.2.png", "take1.15.png", "take2.1.png"]]
)
def test_only_seconds_since_1970_are_ordered_as_decimals(ordered, tmp_path):
    for name in ordered:
        (tmp_path / name).touch()
    assert names(tmp_path) == ordered
