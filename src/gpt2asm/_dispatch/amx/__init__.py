"""What stands between a user and Apple's undocumented matrix unit: a wrong guess may cost only speed."""

from gpt2asm._dispatch.amx.choice import NAME, PRECISIONS, choose

__all__ = ["NAME", "PRECISIONS", "choose"]
