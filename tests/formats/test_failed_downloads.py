"""What passes for a failed download, and what does not."""

import pytest

from gpt2asm._base.files import FailedDownload, failed_download

pytestmark = pytest.mark.portable

LFS = "version https://git-lfs.github.com/spec/v1"


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", FailedDownload.EMPTY),
        (f"{LFS}\noid", FailedDownload.LFS_POINTER),
        (f"{LFS}\r\noid", FailedDownload.LFS_POINTER),
        (f"\ufeff{LFS}\n", FailedDownload.LFS_POINTER),
        ("\n <!DOCTYPE html>", FailedDownload.HTML),
        ("\ufeff<HTML>", FailedDownload.HTML),
        (f"{LFS} is how a pointer starts\n", None),
        ("#version: 0.2\n", None),
        ("<|endoftext|>", None),
    ],
)
def test_bytes_and_text_get_the_same_verdict(start, expected):
    assert failed_download(start) is failed_download(start.encode()) is expected
