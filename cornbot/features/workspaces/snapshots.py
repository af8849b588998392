"""Hash and compare snapshots: a workspace's instructions, skills and tools at one moment."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal, Self

from cornbot.core.ids import Json

PROTOCOL = 1
OLDEST_PROTOCOL = 1

Kind = Literal["instructions", "skill", "config", "server", "shell", "folder"]


@dataclass(frozen=True, slots=True)
class ServerTool:
    name: str
    """The name that the model sees. `remote_name` is the server's own name for the tool."""
    remote_name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class Resource:
    """One file, skill or server of a workspace, or its shell. If it failed, `error` says why."""

    kind: Kind
    name: str
    text: str = ""
    """Its text for the system prompt."""
    path: str = ""
    digest: str = ""
    """A hash of what the snapshot does not store: a skill's body or a server's configuration."""
    tools: tuple[ServerTool, ...] = ()
    error: str | None = None
    note: str | None = None
    """What was cut or left out of a resource that works."""

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name}" if self.kind in ("skill", "server") else self.name


@dataclass(frozen=True, slots=True)
class Snapshot:
    resources: tuple[Resource, ...]

    @classmethod
    def of(cls, resources: Iterable[Resource]) -> Self:
        return cls(tuple(sorted(resources, key=lambda r: (r.kind, r.name.count("/"), r.name))))

    @classmethod
    def loads(cls, stored: str) -> Self:
        return cls(
            tuple(
                Resource(**{**fields, "tools": tuple(ServerTool(**t) for t in fields["tools"])})
                for fields in json.loads(stored)
            )
        )

    def dumps(self) -> str:
        return json.dumps([asdict(resource) for resource in self.resources])

    @property
    def hash(self) -> str:
        # `digest` sorts keys, because some servers order a schema's keys differently at each start.
        return digest([PROTOCOL, [asdict(resource) for resource in self.resources]])

    def working(self, kind: Kind) -> list[Resource]:
        return [r for r in self.resources if r.kind == kind and r.error is None]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def changes(old: Snapshot, new: Snapshot) -> list[str]:
    """Return one phrase for each resource that differs."""
    before = {(r.kind, r.name): r for r in old.resources}
    after = {(r.kind, r.name): r for r in new.resources}
    phrases = [_change(before.get(key), r) for key, r in after.items() if before.get(key) != r]
    return phrases + [f"{r.label} is gone" for key, r in before.items() if key not in after]


def _change(old: Resource | None, new: Resource) -> str:
    if new.error:
        return f"{new.label} failed: {new.error}"
    had = {tool.name for tool in old.tools} if old else set()
    has = {tool.name for tool in new.tools}
    what = "is new" if old is None else "now works" if old.error else "changed"
    details = [
        f"{verb} {abbreviate_list(sorted(names))}"
        for verb, names in (("adds", has - had), ("drops", had - has))
        if names
    ]
    return f"{new.label} {what}" + (f" ({'; '.join(details)})" if details else "")


def abbreviate_list(names: list[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
