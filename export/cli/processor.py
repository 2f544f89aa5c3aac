"""What the processor can do, which decides how TensorFlow is started. It imports no TensorFlow."""

import os
from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")
# The values of oneDNN's limit on instruction sets that leave out bfloat16.
_WITHOUT_BFLOAT16 = (
    "SSE41",
    "AVX",
    "AVX2",
    "AVX2_VNNI",
    "AVX2_VNNI_2",
    "AVX512_CORE",
    "AVX512_CORE_VNNI",
)


def prefer_onednn() -> None:
    """Turn oneDNN on for a processor with AVX2, unless the user has chosen.

    By itself TensorFlow does so only for those with VNNI or bfloat16, and trains half as fast on
    the others. It reads the choice once, as it is imported.
    """
    if "avx2" in _features():
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def has_bfloat16() -> bool:
    """Return whether the processor multiplies in bfloat16, and TensorFlow is allowed to."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return (
        bool(_features() & {"avx512_bf16", "amx_bf16"})
        and os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() not in ("0", "false")
        and limit.upper() not in _WITHOUT_BFLOAT16
    )


def lacks_vnni() -> bool:
    """Return whether this is an x86 processor that has no quick instructions for int8 products."""
    return "sse2" in _features() and not _features() & {"avx_vnni", "avx512_vnni"}


def _features() -> set[str]:
    return set(_CPUINFO.read_text().split()) if _CPUINFO.exists() else set()
