"""What `make test` says about programs that it could not get."""

import pytest

from tests.support import programs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, and the only folder on the PATH."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


async def test_a_failed_fetch_is_reported_and_the_other_programs_still_are(folder, capsys):
    # rattler refuses this version before it asks any server.
    unfetchable = programs.Package(("jq",), "jq", "jq >=>1")

    await programs.fetch_missing([unfetchable, programs.Package(("searx-run",), "searx")])

    said = capsys.readouterr().err
    assert "jq could not be installed from conda-forge" in said
    assert "searx-run is missing: install Debian's package searx" in said
    assert programs.find("jq") is None


@pytest.mark.parametrize(("version", "usable"), [("v20.20.2", False), ("v22.0.0", True)])
def test_a_node_that_is_too_old_counts_as_missing(folder, version, usable):
    (folder / "node").write_text(f"#!/bin/sh\necho {version}\n")
    (folder / "node").chmod(0o755)

    assert bool(programs.find("node")) == usable
