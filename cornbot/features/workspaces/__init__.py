"""Folders that give rooms instructions, skills and tools.

Each start of a workspace is a numbered *generation*. A running generation reads the folder and
connects the MCP servers, and stores what it found as a *snapshot*: this is called its report. A
session is *bound* to a generation and *pins* one of its snapshots, so its prompt and tools stay the
same while files change. Start reading at `readiness_gate.py` for a turn's side of this, and at
`workspace_supervisor.py` for the workspace's side.
"""
