"""Runs passes over one packed model."""

from __future__ import annotations

import ctypes
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, chain

import numpy as np
from numpy.typing import NDArray

from gpt2asm._base.errors import InputError, overflow_error
from gpt2asm._base.weights import Floats
from gpt2asm._engine.backends import Backend
from gpt2asm._engine.kv_cache import KVCache
from gpt2asm._engine.packed import PackedModel
from gpt2asm._engine.plan import Plan, Planner, Step
from gpt2asm._engine.pool import Pool
from gpt2asm._engine.profile import Profile
from gpt2asm._engine.recycler import Recycler
from gpt2asm._engine.rows import Ids, Piece, check_range
from gpt2asm._engine.workspace import Grids, Workspace, scratch_floats
from gpt2asm._host import library
from gpt2asm._host.locks import Turns
from gpt2asm._host.memory import allocate_rows

Prune = Callable[[Floats], None]

_LEAST_CAPACITY = 512  # rows, so that a model with a short context can still pack many texts into a pass
_BACKGROUND_WORKERS = 2  # enough to keep the one AMX unit of the efficiency cores busy
_FLOAT_MAX = float(np.finfo(np.float32).max)


class Engine:
    """A pass takes pieces of sequences, and runs the head on the rows that are picked.

    Rows are numbered through the pieces, in order. A pass has at most `capacity` rows and as many picks.
    With no cache, slots refer to a transient one of `transient_slots`. Calls take turns.
    """

    def __init__(self, model: PackedModel, backend: Backend, threads: int) -> None:
        self.config = config = model.config
        self.backend, self.precision = backend, model.precision
        self.capacity = max(config.context_length, _LEAST_CAPACITY)
        self.transient_slots = 4 * self.capacity
        self._turns = Turns()
        self._work = Workspace(config, self.capacity)
        self._transient = KVCache(config, self.transient_slots, transient=True)
        self._results = Recycler()
        self._weights = allocate_rows(0, config.vocab_size)
        # The threads come last, since their stacks may take all the memory that is left.
        background = _BACKGROUND_WORKERS if backend.background else 0
        self._pool = Pool(threads, scratch_floats(config, backend.row_block), background)
        self.threads = self._pool.threads
        self._grids = Grids(config, self.threads, backend)

        self._model, self._scheme = model, backend.schemes[model.precision]
        self._size = (0, 0, 0)  # of the current pass: rows, spans and picks
        self._decoding: object = None  # which `decode` set up the current pass, if one did
        self._plans: dict[tuple[str, bool, bool], Plan] = {}
        self._profile = Profile() if os.environ.get("GPT2A_PROFILE", "0") not in ("", "0") else None
        self._report = weakref.finalize(self, _report, self._profile)

    @property
    def _lock(self) -> AbstractContextManager[object]:
        return self._turns.lock()

    def close(self) -> None:
        """Stop the threads, and print the profile if there is one."""
        with self._lock:
            self._decoding = None
            self._pool.close()
            self._report()

    def logits(self, pieces: Sequence[Piece], picks: Ids, cache: KVCache | None = None) -> Floats:
        """The logits of the picked rows, (picks, vocabulary). With no picks, it only fills the cache."""
        with self._lock:
            self._prepare(pieces, picks, cache)
            out = self._results.empty(len(picks), self.config.vocab_size)
            self._aim_logits(out)
            self._work.overflow[0] = 0
            self._run(self._plan("logits"))
            if self._work.overflow[0]:
                raise overflow_error(self.precision)
            return out

    def score(
        self, pieces: Sequence[Piece], picks: Ids, targets: Ids, cache: KVCache | None = None
    ) -> tuple[Floats, NDArray[np.int64]]:
        """For each picked row, the log-probability of its target, and the likeliest id."""
        check_range("token id", targets, self.config.vocab_size)
        with self._lock:
            self._prepare(pieces, picks, cache)
            work, count = self._work, len(picks)
            work.targets[:count] = targets
            self._run(self._plan("score"))
            return work.logprobs[:count].copy(), work.tokens[:count].copy()

    def sample(
        self,
        pieces: Sequence[Piece],
        picks: Ids,
        cache: KVCache | None,
        coins: Sequence[float],
        temperature: float = 1.0,
        prune: Prune | None = None,
        ids: int | None = None,
    ) -> list[int]:
        """Draw the next token after each picked row, by its coin in [0, 1). Temperature 0 is greedy.

        Only the first `ids` of the vocabulary take part, or all of it by default. `prune` gets their weights
        before the draw, (picks, ids), and may set some of each row to 0.
        """
        prune = prune if temperature else None
        with self._lock:
            self._prepare(pieces, picks, cache)
            return self._draw(self._prepare_sampler(temperature, prune, ids), coins, prune)

    def decode(
        self,
        pieces: Sequence[Piece],
        cache: KVCache,
        coins: Sequence[Iterator[float]],
        temperature: float = 1.0,
        prune: Prune | None = None,
        ids: int | None = None,
    ) -> Iterator[list[int]]:
        """Like `sample` after each piece, over and over: each step reads the tokens that the last one drew.

        It ends when any sequence fills the context or the cache, or draws -1, as it does from a NaN.
        Unless another call comes between them, a step changes a few integers and makes one foreign call.
        """
        prune = prune if temperature else None
        picks = [end - 1 for end in accumulate(len(piece.tokens) for piece in pieces)]
        tokens = self.sample(pieces, picks, cache, list(map(next, coins)), temperature, prune, ids)
        ends = [(piece, piece.cached + len(piece.tokens)) for piece in pieces]
        context = self.config.context_length
        room = min(min(context - piece.prefix_length, cache.slots - piece.slot) - end for piece, end in ends)
        for step in range(room):
            yield tokens.copy()
            if -1 in tokens:
                return
            with self._lock:
                if self._decoding is ends:
                    self._work.tables.advance(tokens)
                else:
                    latest = [
                        piece._replace(tokens=[token], cached=end + step)
                        for (piece, end), token in zip(ends, tokens, strict=True)
                    ]
                    self._prepare(latest, range(len(latest)), cache)
                    plan = self._prepare_sampler(temperature, prune, ids)
                    self._decoding = ends
                tokens = self._draw(plan, map(next, coins), prune)
        yield tokens

    def walk(self, pieces: Sequence[Piece]) -> Iterator[Step]:
        """Run a pass of logits, yielding each step before it runs. It is for an engine that nobody shares."""
        rows = sum(len(piece.tokens) for piece in pieces)
        self._prepare(pieces, range(rows), None)
        self._aim_logits(_kept := np.empty((rows, self.config.vocab_size), np.float32))
        steps = self._steps("logits")
        self._grids.resize(*self._size)
        for step in steps:
            yield step
            self._run(Plan([step], self.backend))

    def _prepare(self, pieces: Sequence[Piece], picks: Ids, cache: KVCache | None) -> None:
        self._decoding = None
        if self._pool.closed:
            raise InputError("the model is closed")
        work, cache = self._work, cache or self._transient
        rows, spans = work.tables.fill(pieces, cache.slots)
        check_range("row", picks, rows)
        work.picks[: len(picks)] = picks
        ctypes.memmove(library.pointer(work.cache), library.pointer(cache.layout), ctypes.sizeof(work.cache))
        self._size = rows, spans, len(picks)

    def _aim_logits(self, out: Floats) -> None:
        self._work.logits.out, self._work.logits.stride = library.pointer(out), out.strides[0]

    def _prepare_sampler(self, temperature: float, prune: Prune | None, ids: int | None) -> Plan:
        work, count, vocab_size = self._work, self._size[2], self.config.vocab_size
        if count > len(self._weights):
            self._weights = allocate_rows(count, vocab_size)
        work.sampler.ids = min(ids or vocab_size, vocab_size)
        work.weights.out = work.sampler.logits = library.pointer(self._weights)
        work.weights.stride = work.sampler.stride = self._weights.strides[0]
        work.sampler.scale = min(max(1 / temperature, 1 / _FLOAT_MAX), _FLOAT_MAX) if temperature else 1
        return self._plan("sample" if temperature and not prune else "weigh")

    def _draw(self, plan: Plan, coins: Iterable[float], prune: Prune | None) -> list[int]:
        work, count = self._work, self._size[2]
        for row, coin in enumerate(coins):
            work.coin_view[row] = coin
        self._run(plan)
        if prune:
            prune(self._weights[:count, : work.sampler.ids])
            self._run(self._plan("draw"))
        tokens: list[int] = work.token_view[:count].tolist()
        return tokens

    def _steps(self, job: str) -> list[Step]:
        rows, _, picks = self._size
        schemes = self._scheme.for_rows(rows), self._scheme.for_rows(picks)
        write = Planner(self._model, self.backend, self._work, self._grids, schemes)
        if job == "draw":
            return [*write.sampler("draw")]
        endings = {
            "logits": write.logits(),
            "score": write.loss(),
            "weigh": chain(write.sampling_logits(), write.sampler("weigh")),
            "sample": chain(write.sampling_logits(), write.sampler("weigh", "draw")),
        }
        return [*write.body(), *endings[job]]

    def _plan(self, job: str) -> Plan:
        """The plan for the current pass, with its grids sized."""
        rows, spans, picks = self._size
        scheme = self._scheme
        key = job, scheme.for_rows(rows) is scheme, scheme.for_rows(picks) is scheme
        if key not in self._plans:
            self._plans[key] = Plan(self._steps(job), self.backend)
        self._grids.resize(rows, spans, picks)
        return self._plans[key]

    def _run(self, plan: Plan) -> None:
        began = time.perf_counter() if self._profile else 0
        self._pool.run(plan.address)
        if self._profile:
            self._profile.add(plan, time.perf_counter() - began)


def _report(profile: Profile | None) -> None:
    if profile and profile.passes:
        print(profile.report(), file=sys.stderr)
