"""The texts of the ffmpeg filters that pick frames and convert their colours."""

import re

import numpy as np
from jaxtyping import Bool, Int64

from handmill.media.probing import Video

DEINTERLACE = "bwdif=mode=send_frame:deint=interlaced,settb=2*intb"
"""One picture a frame, from it and its two neighbours. `settb` gives back the `pts` that bwdif doubles."""

# Reference white is 203 nits (ITU-R BT.2408). Möbius leaves mid-tones such as skin alone and rolls
# highlights off up to 1,000 nits.
_TONE_MAP = (
    "setparams=colorspace=bt2020nc:color_primaries=bt2020,"
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,"
    "tonemap=mobius:param=0.5:peak=4.93:desat=0,zscale=t=bt709,format=gbrp,"
)
# `scale` converts neither primaries nor transfer curves, yet it refuses the rare ones.
_IGNORE_CURVE = "setparams=color_primaries=unknown:color_trc=unknown,"


def select_frames(pts: Int64[np.ndarray, " frames"], is_chosen: Bool[np.ndarray, " frames"]) -> str:
    return f"select='{_is_chosen(pts, is_chosen)}'"


def drop_packets(pts: Int64[np.ndarray, " packets"], is_dropped: Bool[np.ndarray, " packets"]) -> str:
    """Only the `noise` filter drops packets by a formula. At amount 0 it adds no noise."""
    return f"noise=amount=0:drop='{_is_chosen(pts, is_dropped)}'"


def to_bgr(video: Video) -> str:
    """Square pixels in standard dynamic range. If the shape changes mid-stream, black bars keep the size."""
    width, height = video.width, video.height
    to_sdr = _TONE_MAP if re.search("smpte2084|arib-std-b67", video.pixel_format) else _IGNORE_CURVE
    size = f"w='min({width},round({height}*dar))':h='min({height},round({width}/dar))'"
    return f"{to_sdr}scale={size}:in_color_matrix={_matrix(video)},format=bgr24,pad={width}:{height}:-1:-1"


def to_bt709(scaler_flags: str) -> str:
    """From BGR to what an encoder takes."""
    return (
        "pad=ceil(iw/2)*2:ceil(ih/2)*2,"
        f"scale=out_color_matrix=bt709:out_range=tv:flags={scaler_flags},format=yuv420p,"
        "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709"
    )


def _matrix(video: Video) -> str:
    """Players take an untagged high-definition video for BT.709, where ffmpeg would take BT.601."""
    is_tagged = re.search(r"[(,] ?(bt\d|smpte|fcc|ycgco|gbr)", video.pixel_format)
    is_hd = min(video.width, video.height) > 576 or max(video.width, video.height) >= 1280
    return "bt709" if is_hd and not is_tagged else "auto"


def _is_chosen(pts: Int64[np.ndarray, " n"], is_chosen: Bool[np.ndarray, " n"]) -> str:
    """A formula of `pts` that is 1 for the chosen values and 0 for the other ones."""
    order = np.argsort(pts)
    flips = np.flatnonzero(np.diff(is_chosen[order])) + 1
    return _search(pts[order[flips]].tolist(), bool(is_chosen[order[0]]))


def _search(flips: list[int], below: bool) -> str:
    """A binary search, so that ffmpeg's work for each frame does not grow with the number chosen."""
    if not flips:
        return str(int(below))
    middle = len(flips) // 2
    above = below ^ (middle % 2 == 0)
    return (
        f"if(lt(pts,{flips[middle]}),{_search(flips[:middle], below)},{_search(flips[middle + 1 :], above)})"
    )
