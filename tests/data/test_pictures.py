"""Image files come out as a viewer shows them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from hyperjax.data import Preprocessing, load_images, preprocess
from hyperjax.data.images.decoding import decode
from hyperjax.errors import UserError


def shaped(height, width, channels=3, crop_fraction=1.0):
    return Preprocessing(
        (height, width, channels), crop_fraction, (0.5,) * channels, (1,) * channels
    )


def palette(**info):
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    image.info.update(info)
    return image


@pytest.mark.parametrize(
    ("image", "name", "file_format", "shown"),
    [
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", "JPEG", (255, 0, 0)),
        (Image.new("L", (8, 8), 77), "a.jpg", "JPEG", (77, 77, 77)),
        (Image.new("1", (8, 8), 1), "a.png", "PNG", (255, 255, 255)),
        (palette(), "a.gif", "GIF", (200, 100, 50)),
        (palette(transparency=1), "a.png", "PNG", (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "a.png", "PNG", (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (255, 0, 0, 51)), "a.png", "PNG", (255, 204, 204)),
        (Image.new("LA", (8, 8), (0, 51)), "a.png", "PNG", (204, 204, 204)),
        (Image.new("I;16", (8, 8), 100 * 257), "a.png", "PNG", (100, 100, 100)),
        (Image.new("I;16", (8, 8), 100 * 257), "a.pgm", "PPM", (100, 100, 100)),
        (Image.new("I;16B", (8, 8), 100 * 257), "a.tif", "TIFF", (100, 100, 100)),
        (Image.new("F", (8, 8), 0.2), "a.tif", "TIFF", (51, 51, 51)),
        (Image.new("RGB", (8, 8), (1, 2, 3)), "a.JPEG", "PNG", (1, 2, 3)),
    ],
)
def test_modes_and_formats(tmp_path, image, name, file_format, shown):
    image.save(tmp_path / name, file_format)
    images, _ = load_images(str(tmp_path), shaped(4, 4))
    np.testing.assert_array_equal(images, np.broadcast_to(shown, (1, 4, 4, 3)))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_orientation_6_turns_clockwise(tmp_path, name):
    stored = np.zeros((16, 32), np.uint8)
    stored[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(stored).save(tmp_path / name, exif=exif, lossless=True)
    images, _ = load_images(str(tmp_path / name), shaped(32, 16, 1))
    np.testing.assert_array_equal(images[0, ..., 0], np.rot90(stored, -1))


@pytest.mark.parametrize("orientation", range(9))
def test_every_orientation_matches_pillow(orientation):
    image = Image.fromarray(np.arange(16, dtype=np.uint8).reshape(4, 4))
    image.getexif()[0x0112] = orientation
    expected = ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(preprocess(image, shaped(4, 4, 1))[0, ..., 0], expected)


def test_a_malformed_tag_does_not_stop_the_rotation(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + orientation + resolution_as_text + bytes(4)
    Image.new("L", (32, 16)).save(tmp_path / "a.jpg", exif=exif)
    assert decode(tmp_path / "a.jpg", "a.jpg", None).size == (16, 32)


def test_every_damaged_file_is_named(tmp_path, paint):
    paint(tmp_path / "good.png")
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(UserError, match=r"(?s)cut\.jpg.*truncated.*page\.jpg.*phone\.HEIC"):
        load_images(str(tmp_path), shaped(4, 4))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_000, 60_000])  # Pillow warns of one, and refuses the other.
def test_an_image_past_the_size_limit_is_refused_undecoded(tmp_path, paint, monkeypatch, side):
    paint(file := tmp_path / "huge.png")
    content = bytearray(file.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    file.write_bytes(content)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(UserError, match=r"huge\.png.*limit"):
        load_images(str(file), shaped(4, 4))


def test_evaluation_resizes_the_shorter_side_and_crops_the_centre():
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype="u1"))
    expected = image.resize((48, 32), Image.Resampling.BICUBIC).crop((10, 2, 38, 30))
    np.testing.assert_array_equal(preprocess(image, shaped(28, 28, 3, 0.875))[0], expected)


def test_crop_takes_a_window_without_shrinking(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(64, 97, 3), dtype="u1")
    Image.fromarray(pixels).save(tmp_path / "large.jpg")
    Image.new("RGB", (3, 20), "red").save(tmp_path / "narrow.png")
    images, _ = load_images(str(tmp_path), shaped(8, 8), crop=True)
    with Image.open(tmp_path / "large.jpg") as large:
        np.testing.assert_array_equal(images[0], np.asarray(large)[28:36, 44:52])
    assert (images[1] == (255, 0, 0)).all()


def test_preprocess_takes_any_mix_of_images():
    red = np.full((5, 9, 3), (255, 0, 0), np.uint8)
    images = [red, Image.fromarray(red), red / 255, np.full((20, 3), 76, np.uint8)]
    assert (preprocess(images, shaped(4, 4, 1)) == 76).all()
    assert preprocess(images, shaped(4, 4)).shape == (4, 4, 4, 3)
    assert preprocess(red, shaped(4, 4)).shape == (1, 4, 4, 3)
    assert preprocess(np.zeros((3, 8, 8), np.uint8), shaped(4, 4)).shape == (3, 4, 4, 3)
    assert preprocess([], shaped(4, 4)).shape == (0, 4, 4, 3)
    with pytest.raises(UserError, match="load_images"):
        preprocess(["photo.jpg"], shaped(4, 4))


def test_load_images_names_files_and_rows(tmp_path, paint):
    paint(tmp_path / "tree" / "b" / "deep" / "1.png", 1)
    paint(tmp_path / "tree" / "a é.PNG", 2)
    paint(tmp_path / "single", 3)
    images, names = load_images([str(tmp_path / "single"), str(tmp_path / "tree")], shaped(2, 2))
    assert images[:, 0, 0, 0].tolist() == [3, 2, 1]
    assert names == tuple(
        f"{tmp_path}/{n}" for n in ["single", "tree/a é.PNG", "tree/b/deep/1.png"]
    )

    np.savez(tmp_path / "train.npz", image=np.zeros((5, 6, 6), np.uint8))
    np.savez(tmp_path / "test.npz", image=np.full((2, 6, 6), 9, np.uint8))
    images, names = load_images(str(tmp_path), shaped(2, 2))
    np.testing.assert_array_equal(images, np.full((2, 2, 2, 3), 9))
    assert names == (f"{tmp_path}/test.npz[0]", f"{tmp_path}/test.npz[1]")


@pytest.mark.parametrize("source", ["cat.jpg", "photos/cat.jpg", "here/missing", "./photos"])
def test_a_mistyped_path_is_not_taken_for_a_tfds_name(tmp_path, monkeypatch, source):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        load_images(source, shaped(2, 2))


def test_lazy_images_index_as_an_array_does(tmp_path, classes, too_large_for_a_device):
    eager, _ = load_images(str(classes(tmp_path, "ab")), shaped(4, 4))
    too_large_for_a_device()
    lazy, _ = load_images(str(tmp_path), shaped(4, 4))
    assert not isinstance(lazy, np.ndarray)
    assert (lazy.shape, len(lazy)) == (eager.shape, 10)
    for index in (np.array([9, 0, 0]), np.array([[1], [2]]), slice(2, 7), slice(0), -1):
        np.testing.assert_array_equal(lazy[index], eager[index], strict=True)
