"""A capture's file is written so that a full disk costs as little of the trace as possible.

The trace can only be written at the end, when the sizes are known. So the room for it is claimed
as the events come, and the capture stops when there is no more. If the trace still does not fit,
the file keeps the pieces that do. Each is whole rows, and a gzip member of its own.
"""

import gzip
from io import FileIO

import polars as pl

HEADER = b"# harvest module log, format 2\n"
# A little over what a row takes.
PLAIN_ROW_BYTES = 72
COMPRESSED_ROW_BYTES = 24
ROWS_IN_PIECE = 1 << 16
FASTEST_COMPRESSION = 1


class CaptureFile:
    """This is an open, empty file that becomes a trace in the format of the module's log."""

    def __init__(self, file: FileIO, compressed: bool) -> None:
        self._file = file
        self._compressed = compressed
        self.error: OSError | None = None

    def reserve(self, rows: int) -> bool:
        """Claim the room for this many rows, and tell whether there was enough."""
        row_bytes = COMPRESSED_ROW_BYTES if self._compressed else PLAIN_ROW_BYTES
        missing = rows * row_bytes - self._file.tell()
        return self._append(bytes(max(missing, 0)))

    def write(self, trace: pl.DataFrame) -> int:
        """Write the trace over the room that was claimed, and return how many rows fitted."""
        self._file.seek(0)
        written = 0
        piece_rows = ROWS_IN_PIECE
        while written < len(trace) and piece_rows > 0:
            start = self._file.tell()
            piece = trace.slice(written, piece_rows)
            if self._append(self._encode(piece, is_first=written == 0)):
                written += len(piece)
            else:
                self._file.seek(start)
                piece_rows = len(piece) // 2
        self._file.truncate()
        return written

    def _encode(self, piece: pl.DataFrame, is_first: bool) -> bytes:
        text = piece.write_csv(include_header=is_first).encode()
        if is_first:
            text = HEADER + text
        return gzip.compress(text, FASTEST_COMPRESSION) if self._compressed else text

    def _append(self, data: bytes) -> bool:
        left = memoryview(data)
        try:
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            self.error = error
            return False
        return True
