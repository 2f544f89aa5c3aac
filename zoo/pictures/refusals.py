"""Why a file is not decoded, in the same words inside the graph and outside it."""

MAX_PIXELS = 250_000_000
"""The most that a header may declare. The largest phone cameras take 200 megapixels."""

TOO_LARGE = f"the file declares more than {MAX_PIXELS:,} pixels. Shrink it."
DAMAGED = "the file is damaged or cut short. Replace it with a whole copy."

# Only the graph gives these. `files.read` converts such a file, or refuses it in its own words.
NO_PICTURE = "the file is not a JPEG, PNG, WebP, GIF or BMP picture. Convert it to JPEG or PNG."
RARE_BMP = (
    "a served BMP must be uncompressed, with 8 bits, or with 24 or 32 in BGR order. "
    "Convert it to PNG."
)
MUCH_TEXT = "a served PNG may hold only a little compressed text. Save it without its metadata."

SERVED_JPEG_PIXELS, SERVED_PIXELS, SERVED_DEEP_PIXELS = 65_000_000, 26_000_000, 13_000_000
"""The most that a server decodes of a baseline JPEG, of most other files, and of a 16-bit PNG."""

TOO_LARGE_TO_SERVE = (
    f"the file declares more pixels than a server decodes: {SERVED_JPEG_PIXELS:,} in a baseline "
    f"JPEG, {SERVED_DEEP_PIXELS:,} in a 16-bit PNG, and {SERVED_PIXELS:,} in any other file. "
    "Shrink it."
)

# Only `files.read` gives these.
UNKNOWN_FORMAT = (
    "the file is not a JPEG, a PNG or any other picture that Pillow decodes by itself. "
    "Convert it to JPEG or PNG."
)
UNDECODABLE = (
    "the file is damaged or cut short, or is a variant of its format that cannot be read. "
    "Replace it with a whole copy, or convert it to PNG."
)
CAMERA_RAW = "the file holds a camera's raw data. Develop it into a JPEG, PNG or TIFF."
FLOATS = (
    "the file has floating-point pixels, of unknown scale. Save it with integers from 0 to "
    "65,535, on one scale for all pictures."
)
OUT_OF_RANGE = (
    "the file has pixels from {low:,} to {high:,}. Save it with integers from 0 to 65,535, on "
    "one scale for all pictures."
)
BITS_LOST = (
    "the file has {bits} bits a sample, which cannot all be read from this kind of {format}. "
    "Convert it to a 16-bit PNG or TIFF."
)
UNKNOWN_CHANNELS = (
    "the file's {count} channels are not marked as grey, RGB or CMYK. Save the channels that "
    "you want as a grey or an RGB picture."
)
