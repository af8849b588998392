"""Install a program from conda-forge into the cache, without root and without conda."""

from pathlib import Path

from cornbot.demo.child_process import LaunchError

_MARKER = "installed"


def is_installed(prefix: Path) -> bool:
    """Whether `install` finished there. An interrupted installation does not count."""
    return (prefix / _MARKER).exists()


async def install(spec: str, prefix: Path, cache: Path) -> None:
    """Install a package such as "nodejs 22.*" into `prefix`. Its programs are then in `bin`.

    Downloads are kept in `cache`. Raises LaunchError with the cause if anything fails.
    """
    import rattler

    packages = cache / "conda"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=packages),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=packages)
    except Exception as error:  # rattler's errors share no base class.
        name = spec.split()[0]
        raise LaunchError(f"{name} could not be installed from conda-forge: {error}") from error
    (prefix / _MARKER).touch()
