import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
from imagecodecs import tiff_encode
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import isotrope
from isotrope import IsotropeError
from isotrope._io.formats.images.files import ImageRows


def read_image(path, gray=False):
    return np.asarray(ImageRows([path], gray=gray))[0]


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(rows, width, height, bits, colour_type, before=b"", after=b""):
    """A PNG written from its specification, by no image library."""
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + head + before + data + after + chunk(b"IEND", b"")


def png16(pixels, **chunks):
    height, width, channels = np.atleast_3d(pixels).shape
    rows = [row.astype(">u2").tobytes() for row in pixels]
    return png(rows, width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], **chunks)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.fixture
def rgb(rng):
    return rng.integers(0, 256, (20, 30, 3), dtype=np.uint8)


@pytest.fixture
def deep(rng):
    return rng.integers(0, 65536, (20, 30, 3), dtype=np.uint16)


@pytest.fixture
def read(tmp_path):
    """Save bytes or a Pillow image, and read the file back."""

    def save_and_read(name, content, gray=False, **options):
        path = tmp_path / name
        if isinstance(content, Image.Image):
            content.save(path, **options)
        else:
            path.write_bytes(content)
        return read_image(path, gray=gray)

    return save_and_read


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "ppm"])
@pytest.mark.parametrize(("mode", "shown"), [("1", "L"), ("L", "L"), ("RGB", "RGB")])
def test_plain_images_read_exactly(read, rgb, suffix, mode, shown):
    image = Image.fromarray(rgb).convert(mode)
    pixels = read(f"a.{suffix}", image)
    assert_array_equal(pixels, np.asarray(image.convert(shown)), strict=True)
    assert pixels.flags.writeable


@pytest.mark.parametrize("suffix", ["png", "tif", "gif", "bmp"])
def test_palettes_give_colours_not_indices(read, rgb, suffix):
    image = Image.fromarray(rgb).quantize(16)
    colours = np.reshape(image.getpalette(), (-1, 3))
    assert_array_equal(read(f"a.{suffix}", image), colours[np.asarray(image)])


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_becomes_rgb(read, suffix):
    pixels = read(f"a.{suffix}", Image.new("CMYK", (16, 8), (255, 0, 102, 51)))
    assert_allclose(pixels, np.broadcast_to([0, 204, 122], (8, 16, 3)), atol=2)


@pytest.mark.parametrize("channels", [0, slice(3)], ids=["grey", "colour"])
def test_sixteen_bits_are_kept(read, deep, channels):
    pixels = np.ascontiguousarray(deep[..., channels])
    magic = b"P5" if pixels.ndim == 2 else b"P6"
    files = {
        "a.png": png16(pixels),
        "a.tif": tiff_encode(pixels, compression="lzw"),
        "big.tif": tiff_encode(pixels.copy(), bigtiff=True, byteorder=">", tile=(16, 16)),
        "a.pnm": magic + b" 30 20 65535\n" + pixels.astype(">u2").tobytes(),
    }
    for name, content in files.items():
        assert_array_equal(read(name, content), pixels, strict=True, err_msg=name)


def test_twelve_bit_text_pgm_is_not_rescaled(read):
    assert read("a.pgm", b"P2 2 1 4095\n7 4095\n").tolist() == [[7, 4095]]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u4"])
def test_tiff_keeps_its_type_in_either_planar_order(read, rng, dtype):
    pixels = (
        (rng.normal(size=(5, 7, 3)) * 100).astype("f8" if dtype[0] == "f" else "i8").astype(dtype)
    )
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    assert_array_equal(read("a.tif", tiff_encode(pixels, photometric="rgb")), pixels, strict=True)
    separate = tiff_encode(planes, photometric="rgb", planarconfig="separate")
    assert_array_equal(read("b.tif", separate), pixels, strict=True)


def test_tiff_in_which_zero_is_white_is_inverted(read, rgb):
    grey = rgb[..., 0].copy()
    assert_array_equal(read("a.tif", tiff_encode(grey, photometric="miniswhite")), 255 - grey)
    shade = (grey / 256).astype("f4")
    assert_array_equal(read("b.tif", tiff_encode(shade, photometric="miniswhite")), 1 - shade)
    extremes = np.array([[-32768, 32767]], "i2")
    assert_array_equal(
        read("c.tif", tiff_encode(extremes, photometric="miniswhite")), extremes[:, ::-1]
    )


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("L", "jpeg"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("P", "tiff_lzw")],
)
def test_compressed_tiffs_look_as_in_pillow(read, tmp_path, rgb, mode, compression):
    pixels = read("a.tif", Image.fromarray(rgb).convert(mode), compression=compression)
    with Image.open(tmp_path / "a.tif") as image:
        assert_allclose(pixels, image.convert("RGB" if pixels.ndim == 3 else "L"), atol=1)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1)])
def test_a_tiff_with_subsampled_colour_is_read(tmp_path, orientation, turns):
    # Two blocks of 2 × 2 brightnesses, each followed by its one Cb and Cr.
    blocks = bytes([60, 70, 80, 90, 128, 128, 100, 110, 120, 130, 100, 150])
    tags = [(256, 1, 4), (257, 1, 2), (258, 1, 8), (262, 1, 6), (273, 1, 8), (274, 1, orientation)]
    tags += [(277, 1, 3), (278, 1, 2), (279, 1, 12), (530, 2, 0x20002)]
    directory = b"".join(struct.pack("<HHII", tag, 3, count, it) for tag, count, it in tags)
    start = struct.pack("<2sHI12sH", b"II", 42, 20, blocks, len(tags))
    (tmp_path / "a.tif").write_bytes(start + directory + bytes(4))
    expected = np.dstack([[[60.0, 70, 100, 110], [80, 90, 120, 130]]] * 3)
    expected[:, 2:] += [1.402 * 22, 0.344 * 28 - 0.714 * 22, -1.772 * 28]
    assert_allclose(read_image(tmp_path / "a.tif"), np.rot90(expected, turns), atol=1)


def test_only_the_files_that_need_the_codecs_ask_for_them(tmp_path, rgb, deep):
    Image.fromarray(rgb).save(tmp_path / "deflate.tif", compression="tiff_adobe_deflate")
    Image.fromarray(rgb).convert("1").save(tmp_path / "bilevel.tif", compression="packbits")
    Image.fromarray(rgb).save(tmp_path / "lzw.tif", compression="tiff_lzw")
    (tmp_path / "grey.png").write_bytes(png16(deep[..., 0]))
    (tmp_path / "colour.png").write_bytes(png16(deep))
    names = ["deflate.tif", "bilevel.tif", "grey.png", "lzw.tif", "colour.png"]
    program = f"""
import sys
sys.modules["imagecodecs"] = None
import isotrope, numpy
for name in {names}:
    try:
        print(numpy.asarray(isotrope.read(name)).sum())
    except isotrope.IsotropeError as error:
        print(repr(str(error)))
"""
    lines = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    for name, line in zip(names, lines.splitlines(), strict=True):
        if name in ("lzw.tif", "colour.png"):
            assert name in line
            assert ".[codecs]" in line
        else:
            assert int(line) == np.asarray(isotrope.read(tmp_path / name)).sum()


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", "RGBA"), ("png", "LA"), ("tif", "RGBA"), ("tif", "LA"), ("webp", "RGBA")],
)
def test_alpha_is_laid_over_white(read, rng, suffix, mode):
    image = Image.fromarray(rng.integers(0, 256, (20, 30, len(mode)), dtype=np.uint8))
    expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    assert_array_equal(read(f"a.{suffix}", image, lossless=True), expected.convert(mode[:-1]))


def test_sixteen_bit_and_premultiplied_alpha_are_laid_over_white(read):
    grey = np.array([[[1000, 0], [1000, 65535], [0, 13107]]], np.uint16)
    assert read("a.png", png16(grey)).tolist() == [[65535, 1000, 52428]]
    premultiplied = np.array([[[10, 20, 30, 55]]], np.uint8)
    content = tiff_encode(premultiplied, photometric="rgb", extrasample="assocalpha")
    assert read("a.tif", content).tolist() == [[[210, 220, 230]]]


def test_a_transparent_colour_never_shows(read):
    palette = Image.fromarray(np.array([[0, 1]], np.uint8))
    palette.putpalette([9, 8, 7, 1, 2, 3])
    for name in ("a.png", "a.gif"):
        assert read(name, palette, transparency=0).tolist() == [[[255] * 3, [1, 2, 3]]]
    key = chunk(b"tRNS", b"\0\1")
    assert read("b.png", png16(np.array([[1, 2]]), before=key)).tolist() == [[65535, 2]]
    assert read("c.png", png([b"\x12"], 2, 1, 4, 0, before=key)).tolist() == [[255, 34]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("jpg", "RGB"), ("png", "RGB"), ("webp", "RGB"), ("tif", "RGB"), ("tif", "P")],
)
def test_exif_orientation_is_applied(read, rgb, suffix, mode, orientation):
    image = Image.fromarray(rgb).convert(mode)
    stored = Image.fromarray(read(f"plain.{suffix}", image))
    stored.info["exif"] = exif(orientation).tobytes()
    turned = read(f"a.{suffix}", image, exif=exif(orientation))
    assert_array_equal(turned, ImageOps.exif_transpose(stored))


def test_exif_after_the_pixels_of_a_png_counts(read, deep):
    content = png16(deep, after=chunk(b"eXIf", exif(6).tobytes()[6:]))
    assert_array_equal(read("a.png", content), np.rot90(deep, -1))


def test_damaged_exif_does_not_stop_a_photo(read, rgb):
    assert read("a.jpg", Image.fromarray(rgb), exif=b"Exif\0\0nonsense").shape == rgb.shape


def test_gray_is_unrounded_luma(read, deep):
    luma = read("a.png", png16(deep), gray=True)
    assert luma.dtype == np.float32
    assert_allclose(luma, deep @ [0.299, 0.587, 0.114], rtol=2**-24)
    assert_array_equal(read("b.png", png16(deep[..., [0, 0, 0]]), gray=True), deep[..., 0])


@pytest.mark.parametrize("suffix", ["gif", "tif", "png", "webp"])
def test_several_frames_are_refused(read, rgb, suffix):
    first, second = Image.fromarray(rgb), Image.fromarray(255 - rgb)
    with pytest.raises(IsotropeError, match=rf"a\.{suffix} holds several frames"):
        read(f"a.{suffix}", first, save_all=True, append_images=[second])


@pytest.mark.parametrize("imagej", [False, True])
def test_a_stack_with_one_directory_is_refused(tmp_path, imagej):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((5, 8, 8), "u1"), imagej=imagej, truncate=True)
    with pytest.raises(IsotropeError, match="several frames"):
        isotrope.read(tmp_path / "a.tif")


def test_previews_are_not_frames(read, rgb):
    photo, preview = Image.fromarray(rgb), Image.fromarray(rgb[::2, ::2])
    assert read("a.mpo", photo, save_all=True, append_images=[preview]).shape == rgb.shape
    thumbnail = tiff_encode(np.asarray(preview), subfiletype=1)
    assert_array_equal(read("a.tif", tiff_encode(rgb, appendto=thumbnail)), rgb)


def test_bands_beyond_colour_are_refused(read):
    content = tiff_encode(
        np.zeros((8, 8, 5), np.uint16), photometric="minisblack", extrasample="unspecified"
    )
    with pytest.raises(IsotropeError, match="5 bands"):
        read("a.tif", content)


@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "gif", "bmp", "webp", "ppm"])
def test_truncated_files_are_named(read, tmp_path, rgb, suffix, kept):
    Image.fromarray(rgb).save(whole := tmp_path / f"whole.{suffix}")
    content = whole.read_bytes()
    with pytest.raises(IsotropeError, match=rf"cut\.{suffix}"):
        read(f"cut.{suffix}", content[: int(kept * len(content))])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(IsotropeError, match=r"absent\.png: No such file"):
        read_image(tmp_path / "absent.png")


def test_the_pixel_limit_admits_phone_photos_and_refuses_more(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(png([], 16320, 12240, 8, 2))
    assert isotrope.read([path]).shape == (1, 12240, 16320, 3)
    path.write_bytes(png([], 30000, 30000, 8, 2))
    with pytest.raises(IsotropeError, match=r"a\.png .* 500 megapixels"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_pillows_own_limit_is_neither_applied_nor_changed(read, rgb, monkeypatch, suffix):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read(f"a.{suffix}", Image.fromarray(rgb)).shape == rgb.shape
    assert Image.MAX_IMAGE_PIXELS == 10


def test_importing_loads_no_decoder():
    program = "import sys, isotrope; isotrope.read; print({'PIL', 'tifffile'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize(("mode", "cause"), [("LAB", "colours are not"), ("PA", "alpha")])
def test_tiffs_that_would_be_rendered_wrongly_are_refused(read, mode, cause):
    with pytest.raises(IsotropeError, match=cause):
        read("a.tif", Image.new(mode, (4, 4)))
