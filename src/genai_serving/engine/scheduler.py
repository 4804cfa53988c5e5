"""How many tokens of each sequence the next step takes."""

import itertools
from collections import Counter
from dataclasses import dataclass

from genai_serving.core.rota import Rota
from genai_serving.engine.pace import Pace
from genai_serving.engine.seats import Line, Seats
from genai_serving.engine.sequence import Sequence
from genai_serving.runners.base import Chunk, Runner


@dataclass(frozen=True, slots=True)
class Work:
    sequence: Sequence
    chunk: Chunk
    draft: list[int]

    @property
    def prompt_tokens(self) -> int:
        return 0 if self.draft or len(self.chunk.tokens) == 1 else len(self.chunk.tokens)


class Scheduler:
    """Requests share the engine alike, however many sequences each has."""

    def __init__(self, runner: Runner) -> None:
        self._capacity = runner.capacity
        self._rota: Rota[Sequence] = Rota()
        self.seats, self.pace = Seats(runner), Pace()

    @property
    def waiting(self) -> int:
        return max(0, len(self._rota) - len(self.seats.running))

    def add(self, sequence: Sequence) -> None:
        self._rota.add(sequence, sequence.job.owner)

    def remove(self, sequence: Sequence, *, failed: bool = False) -> None:
        self._rota.remove(sequence)
        self.seats.release(sequence, failed=failed)

    def schedule(self) -> list[Work]:
        """Sequences that are answering come first, so that no prompt stalls them, and their drafts last."""
        line, room = (
            dict(itertools.islice(self._rota.ranked(), self._capacity.slots)),
            self._capacity.step_tokens,
        )
        self.seats.make_room(line)
        answering = [each for each in self.seats.running if self.seats.unread(each) == 1][:room]
        shares = self._share_out(line, answering)
        counts = {each: 1 for each in answering if each in self.seats.running} | shares
        for_draft = (room - sum(counts.values())) // max(1, len(counts))
        return [self._plan(sequence, count, for_draft) for sequence, count in counts.items()]

    def commit(self, work: Work) -> None:
        """Record what the step wrote, less the drafted tokens that proved wrong."""
        chunk, sequence = work.chunk, work.sequence
        self.seats.commit(sequence, min(chunk.start + len(chunk.tokens), len(sequence.tokens) - 1))

    def _share_out(self, line: Line, answering: list[Sequence]) -> Counter[Sequence]:
        """Half of the tokens for prompts go by turn, so that none starves, and half to the shortest."""
        seats, shares = self.seats, Counter[Sequence]()
        reading = [each for each in line if each not in answering]
        room = self._capacity.step_tokens - len(answering)
        if self._capacity.slots > 1:
            room = min(room, self.pace.tokens(alone=self._rota.owner_count == 1 and not answering))
        shortest = sorted(reading, key=lambda each: (line[each], seats.unread(each)))
        refused = set()
        for queue, limit in ((reading, -(-room // 2)), (shortest, room)):
            for sequence in queue:
                if not (left := limit - shares.total()):
                    break
                if sequence in seats.running or (
                    sequence not in refused and seats.admit(sequence, line, shares)
                ):
                    shares[sequence] = min(shares[sequence] + left, seats.unread(sequence))
                else:
                    refused.add(sequence)
        return shares

    def _plan(self, sequence: Sequence, count: int, for_draft: int) -> Work:
        seat = self.seats.running[sequence]
        tokens = sequence.tokens[seat.length : seat.length + count]
        draft = self._draft(sequence, for_draft) if self.seats.unread(sequence) == 1 else []
        wanted = max(0, seat.length + count + len(draft) - max(seat.length, sequence.first_wanted))
        return Work(
            sequence, Chunk(seat.slot, seat.length, tokens + draft, wanted, seat.kind.long_rotary), draft
        )

    def _draft(self, sequence: Sequence, most: int) -> list[int]:
        capacity, length = self._capacity, len(sequence.tokens)
        if not capacity.rewinds:
            return []
        most = min(most, sequence.job.max_length - length - 1)
        if capacity.rotary_switch and length <= capacity.rotary_switch:
            most = min(most, capacity.rotary_switch - length)
        # Alone, a guess rides almost free on reading the weights. In a batch it costs nearer a real token.
        return sequence.drafter.draft(most, least_chance=min(0.7, 0.15 * len(self.seats.running) ** 0.5))
