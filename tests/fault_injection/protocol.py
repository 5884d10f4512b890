"""The subset of the Kafka protocol that identifies the requests of a transaction."""

import enum
import socket
import struct
from dataclasses import dataclass

JOIN_GROUP, SYNC_GROUP, CONSUMER_GROUP_HEARTBEAT = 11, 14, 68


class TransactionStep(enum.IntEnum):
    """The requests of a transaction, in order, each with its API key."""

    ADD_PARTITIONS = 24
    PRODUCE = 0
    ADD_OFFSETS = 25
    COMMIT_OFFSETS = 28
    END = 26

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Request:
    frame: bytes
    api_key: int
    api_version: int
    correlation_id: int
    client_id: str
    body_offset: int  # The index in `frame` after the client id.

    @classmethod
    def parse(cls, frame: bytes) -> Request:
        api_key, api_version, correlation_id, length = struct.unpack_from(">hhih", frame)
        body_offset = 10 + max(length, 0)
        return cls(frame, api_key, api_version, correlation_id, frame[10:body_offset].decode(), body_offset)

    @property
    def is_commit(self) -> bool:
        return self.api_key == TransactionStep.END and self.frame[-1] == 1

    @property
    def is_abort(self) -> bool:
        return self.api_key == TransactionStep.END and self.frame[-1] == 0

    @property
    def transactional_id(self) -> bytes:
        """Valid for EndTxn and AddOffsetsToTxn, whose bodies start with it."""
        assert self.api_version <= 2, f"version {self.api_version} uses compact strings"
        (length,) = struct.unpack_from(">h", self.frame, self.body_offset)
        return self.frame[self.body_offset + 2 : self.body_offset + 2 + length]

    def replace_generation_id(self, generation_id: int) -> bytes:
        """Returns the frame of this TxnOffsetCommit with another generation id."""
        assert self.api_version == 3, f"version {self.api_version} has other fields"
        index = self.body_offset + 1
        for field in ("transactional id", "group id"):
            assert self.frame[index] < 128, f"the length of the {field} is a varint of several bytes"
            index += self.frame[index]
        index += struct.calcsize(">qh")
        return self.frame[:index] + struct.pack(">i", generation_id) + self.frame[index + 4 :]


def get_correlation_id(response: bytes) -> int:
    return int.from_bytes(response[:4], signed=True)


def get_error_code(response: bytes) -> int:
    """Valid for responses to EndTxn and AddOffsetsToTxn."""
    return int.from_bytes(response[8:10], signed=True)


def get_throttle_time_ms(request: Request, response: bytes) -> int:
    """Valid for responses to Produce that have no tagged fields. From version 9, their count is the last byte."""
    return int.from_bytes(response[-5:-1] if request.api_version >= 9 else response[-4:], signed=True)


def receive_frame(source: socket.socket) -> bytes:
    header = source.recv(4, socket.MSG_WAITALL)
    frame = source.recv(int.from_bytes(header), socket.MSG_WAITALL) if len(header) == 4 else b""
    if not frame or len(frame) < int.from_bytes(header):
        raise ConnectionResetError
    return frame


def send_frame(destination: socket.socket, frame: bytes) -> None:
    destination.sendall(len(frame).to_bytes(4) + frame)
