"""Installs executors for one test, as a package would."""


def install_executors(folder, source, **entry_points):
    """Write a module with this source, and its entry points. `folder` must then be on the path."""
    module = f"executors_{abs(hash(str(folder)))}"
    metadata = folder / f"{module}-1.dist-info"
    metadata.mkdir(parents=True)
    (folder / f"{module}.py").write_text(source)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
    lines = [f"{name} = {module}:{target}" for name, target in entry_points.items()]
    (metadata / "entry_points.txt").write_text("\n".join(["[cornbot.executors]", *lines]))
    return folder
