"""Why a file is not decoded, in the same words inside the graph and outside it."""

MAX_PIXELS = 250_000_000
"""The most that a header may declare. The largest phone cameras take 200 megapixels."""

TOO_LARGE = f"the file declares more than {MAX_PIXELS:,} pixels. Shrink it."
NO_PICTURE = "the file is not a JPEG, PNG, WebP, GIF or BMP picture. Convert it to JPEG or PNG."
DAMAGED = "the file is damaged or cut short. Replace it with a whole copy."
RARE_BMP = (
    "a served BMP must be uncompressed, with 8 bits, or with 24 or 32 in BGR order. "
    "Convert it to PNG."
)
DEEP_TIFF = "the file has signed or 32-bit pixels, of unknown scale. Save it with 8 or 16 bits."
